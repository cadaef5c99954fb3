//! Showing the change to a gate that reads only uncommitted changes. The candidate is usually
//! committed in its slot, where such a gate would see nothing and pass anything.

use crate::config::{Gate, GitView, Program};

/// Leaves the change in the files alone. New files stay known to git.
const UNSTAGE: &str = "git reset -q -N";

/// If the `gate` would not see the change, this makes it do so, and returns a warning that says how.
pub(super) fn show_change(gate: &mut Gate) -> Option<String> {
    let line = gate.run.text();
    let commands = line.split(['|', '&', ';', '\n', '(', ')', '`']).map(|command| {
        let words = command.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
        words.filter(|word| *word != "--no-pager").collect::<Vec<_>>()
    });
    let commands = commands.filter(|words| !words.is_empty());
    let name = &gate.name;
    // After another command, `git diff` may well be about what that command wrote.
    let first = commands
        .clone()
        .find(|it| !["test", "[", "!", "cd", "set"].contains(&it[0]) || it.contains(&"git"));
    let diff = first.as_deref().and_then(uncommitted_diff);
    let reads_staged = diff.is_some() || commands.clone().any(|it| is_hook_runner(&it));
    let mut uses_of_git = commands.filter(|it| it.contains(&"git")).map(|it| uncommitted_diff(&it));
    if gate.view == GitView::Staged || !reads_staged {
        return None;
    }
    let advice = "have it compare with \"$TREEGATE_BASE\", or give it `view = \"staged\"` and use `git diff --cached`";
    // Another view would hide the change from the gate's other commands.
    if uses_of_git.clone().any(|it| it.is_none()) {
        return Some(format!(
            "a part of gate `{name}` reads only uncommitted changes, and will find none; {advice}"
        ));
    }
    let warning = format!(
        "gate `{name}` reads only uncommitted changes, so it is shown the change as those; {advice}"
    );
    if diff == Some(false) && uses_of_git.all(|it| it == Some(false)) {
        gate.run = match &gate.run {
            Program::Shell(line) => Program::Shell(format!("{UNSTAGE}; {line}")),
            Program::Words(words) => {
                let start =
                    ["/bin/sh", "-c", &format!("{UNSTAGE} && exec \"$@\""), "sh"].map(String::from);
                Program::Words([&start[..], words].concat())
            }
        };
    }
    gate.view = GitView::Staged;
    Some(warning)
}

/// For a `git diff` that names no other commit than HEAD: whether it would show staged changes.
fn uncommitted_diff(words: &[&str]) -> Option<bool> {
    let start =
        words.windows(2).position(|it| it == ["git", "diff"] || it == ["git", "diff-index"])?;
    let mut arguments = words[start + 2..].iter().take_while(|word| **word != "--");
    let is_plain =
        |word: &&str| word.starts_with(['-', '>']) && *word != "--no-index" || *word == "HEAD";
    // With no path, that asks whether an earlier gate has left the files as they were.
    if words.iter().any(|it| ["--exit-code", "--quiet"].contains(it)) && !words.contains(&"--") {
        return None;
    }
    let shows_staged = |word: &&str| ["HEAD", "--cached", "--staged"].contains(word);
    arguments.clone().all(is_plain).then(|| arguments.any(shows_staged))
}

fn is_hook_runner(words: &[&str]) -> bool {
    let runs = |program: &str| words.iter().any(|word| word.rsplit('/').next() == Some(program));
    let names_files = |word: &&str| {
        ["-a", "--all-files", "--files", "--from-ref", "--diff"]
            .contains(&word.split('=').next().unwrap_or(word))
    };
    (runs("lint-staged") || (runs("pre-commit") || runs("prek")) && words.contains(&"run"))
        && !words.iter().any(names_files)
}
