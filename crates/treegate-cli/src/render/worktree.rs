//! A worktree or a task's branch as a row of a table.

use std::path::Path;

use treegate::{BranchStatus, WorktreeStatus};

use super::{BAD, DIM, GOOD, WARN, ago, line};

pub const WORKTREE_HEADING: [&str; 9] =
    ["  BRANCH", "CHANGES", "AHEAD", "BEHIND", "STATE", "AGE", "RUNNING", "PORT", "PATH"];

fn number(count: usize) -> String {
    if count == 0 { "-".to_owned() } else { count.to_string() }
}

/// In place of a path it has its pull request.
pub fn branch_row(status: &BranchStatus) -> [String; 9] {
    let url = status.pull_request.as_ref().and_then(|it| it.url.as_deref());
    [
        format!("  {}", line(&status.branch)),
        number(0),
        number(status.ahead as usize),
        number(status.behind as usize),
        if status.merged {
            format!("{GOOD}merged{GOOD:#}")
        } else {
            format!("{WARN}unmerged{WARN:#}")
        },
        ago(status.since),
        number(status.running.len()),
        number(0),
        line(url.unwrap_or("-")),
    ]
}

/// A path beneath the checkout's `root` is shown from there.
pub fn worktree_row(status: &WorktreeStatus, root: &Path) -> [String; 9] {
    let worktree = &status.worktree;
    let state = match status {
        _ if status.missing => format!("{BAD}missing{BAD:#}"),
        _ if status.main => format!("{DIM}main{DIM:#}"),
        _ if status.merged => format!("{GOOD}merged{GOOD:#}"),
        _ => format!("{WARN}unmerged{WARN:#}"),
    };
    let path = worktree.path().strip_prefix(root).ok().filter(|_| !status.current);
    let branch = line(worktree.branch().unwrap_or("(detached)"));
    [
        format!("{} {branch}", if status.current { '*' } else { ' ' }),
        number(status.uncommitted),
        number(status.ahead as usize),
        number(status.behind as usize),
        state,
        status.since.map(ago).unwrap_or_default(),
        number(status.running.len()),
        number(worktree.port().unwrap_or(0).into()),
        line(&path.unwrap_or(worktree.path()).to_string_lossy()),
    ]
}
