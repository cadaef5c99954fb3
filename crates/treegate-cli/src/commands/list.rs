//! `treegate list`

use treegate::WorktreeStatus;

use crate::failure::Done;
use crate::render::{BAD, DIM, GOOD, WARN, ago, count, line, table};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let (worktrees, pool) = (workspace.worktree_statuses()?, workspace.status()?.pool);
    let row = |status: &WorktreeStatus| {
        let (worktree, number) =
            (
                &status.worktree,
                |count: usize| if count == 0 { "-".to_owned() } else { count.to_string() },
            );
        let state = match status {
            _ if status.missing => format!("{BAD}missing{BAD:#}"),
            _ if status.main => format!("{DIM}main{DIM:#}"),
            _ if status.merged => format!("{GOOD}merged{GOOD:#}"),
            _ => format!("{WARN}unmerged{WARN:#}"),
        };
        let path = worktree
            .path()
            .strip_prefix(workspace.root())
            .ok()
            .filter(|_| !status.current)
            .unwrap_or(worktree.path());
        [
            format!(
                "{} {}",
                if status.current { '*' } else { ' ' },
                line(worktree.branch().unwrap_or("(detached)"))
            ),
            number(status.uncommitted),
            number(status.ahead as usize),
            number(status.behind as usize),
            state,
            status.since.map(ago).unwrap_or_default(),
            number(status.running.len()),
            number(worktree.port().unwrap_or(0).into()),
            line(&path.to_string_lossy()),
        ]
    };
    session.print(&worktrees, || {
        let heading =
            ["  BRANCH", "CHANGES", "AHEAD", "BEHIND", "STATE", "AGE", "RUNNING", "PORT", "PATH"];
        format!(
            "{}{DIM}{} in the pool, {} in use{DIM:#}\n",
            table(heading, worktrees.iter().map(row)),
            count(pool.slots, "slot"),
            pool.busy
        )
    })
}
