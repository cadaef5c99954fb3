//! The hint of a failed gate: how its slot or its sandbox differs from the checkout, where that
//! may be the cause.

use super::Judge;
use crate::config::Gate;
use crate::error::listed;
use crate::git::Repo;
use crate::path::RepoPath;
use crate::pool::{Lease, Preparation, Ran};
use crate::process::Log;
use crate::sandbox::{self, Failed};
use crate::worktree::WorktreeExtras;

pub(super) fn explain(
    judge: &Judge<'_>,
    gate: &Gate,
    ran: &Ran,
    log: &Log<'_>,
    lease: &Lease,
) -> Option<String> {
    let output = &[log.failure_excerpt().ok()?, log.ends(8 << 10).ok()?].join("\n");
    let Preparation { extras, sandbox, .. } = judge.preparation;
    let missed =
        missed_file(output, &judge.site.repo, extras, &|it| lease.mirror.find(it).is_some());
    let hint = missed.map(|path| {
        // A virtual environment is never copied.
        let can_be_copied = !judge.site.repo.work_tree.join(path.as_path()).join("pyvenv.cfg").exists();
        let other_way = if can_be_copied { ", or name it in .worktreeinclude to have it copied" } else { "" };
        format!(
            "your checkout has {path}, but git ignores it, so gates do not. Have `setup` under [worktrees] \
             make it{other_way}"
        )
    });
    let network = gate.network;
    let given = ran.given();
    let hint =
        hint.or_else(|| sandbox::hint(&Failed { output, sandbox: sandbox?, network, given }));
    let hints: Vec<_> = hint.into_iter().chain(absent_submodules(extras)).collect();
    (!hints.is_empty()).then(|| hints.join("\n"))
}

pub(super) fn absent_submodules(extras: &WorktreeExtras) -> Option<String> {
    let paths: Vec<_> = extras.absent_submodules.iter().map(RepoPath::to_path_buf).collect();
    (!paths.is_empty()).then(|| {
        format!(
            "these submodules are not initialised in your checkout, so gates find them empty{}. \
             To get them: git submodule update --init --recursive",
            listed(&paths)
        )
    })
}

/// What the `output` says is missing, if the checkout has that, git ignores it, and the gate has
/// not been given it.
pub(super) fn missed_file<'a>(
    output: &str,
    repo: &Repo,
    extras: &'a WorktreeExtras,
    is_given: &dyn Fn(&RepoPath) -> bool,
) -> Option<&'a RepoPath> {
    let root = format!("{}/", repo.work_tree.display());
    let complains = |line: &&str| {
        let signs =
            ["no such file", "not found", "cannot find", "cannot open", "enoent", "does not exist"];
        signs.iter().any(|sign| line.to_lowercase().contains(sign))
    };
    let words =
        output.lines().filter(complains).flat_map(|it| it.split([' ', '\'', '"', '`', ':']));
    let named: Vec<_> = words
        .map(|it| RepoPath::new(it.trim_start_matches(&root).trim_start_matches("./")))
        .collect();
    let is_missed = |path: &&RepoPath| {
        let exists = |it: &RepoPath| repo.work_tree.join(it.as_path()).exists();
        named.iter().any(|it| it.is_within(path) && exists(it)) && !is_given(path)
    };
    extras.ignored.iter().find(is_missed)
}
