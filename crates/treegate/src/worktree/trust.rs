//! The tools that trust a project's settings only at the path where the user has approved them.

use std::path::Path;

/// Each with its files, and the command that approves them.
const TOOLS: [(&str, &[&str], &str); 2] = [
    ("mise", &["mise.toml", ".mise.toml", ".config/mise.toml"], "mise trust"),
    ("direnv", &[".envrc"], "direnv allow"),
];

/// What the user has to run in the new worktree at `root`. Treegate does not do it, since the branch may be anybody's.
pub(crate) fn trust_hints(root: &Path) -> Vec<String> {
    let hint = |(tool, files, command): (&str, &[&str], &str)| {
        let file = files
            .iter()
            .find(|it| root.join(it).exists())
            .filter(|_| which::which(tool).is_ok())?;
        Some(format!(
            "{tool} will not use {file} in the new worktree until you run `{command}` there"
        ))
    };
    TOOLS.into_iter().filter_map(hint).collect()
}
