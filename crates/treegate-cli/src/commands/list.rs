//! `treegate list`

use crate::failure::Done;
use crate::render::{DIM, WORKTREE_HEADING, branch_row, count, table, worktree_row};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Entry<'a> {
    Worktree(&'a treegate::WorktreeStatus),
    Branch {
        path: (),
        #[serde(flatten)]
        status: &'a treegate::BranchStatus,
    },
}

pub fn run(_: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let worktrees = workspace.worktree_statuses()?;
    let pool = workspace.status()?.pool;
    let rows = worktrees.iter().map(|it| worktree_row(it, workspace.root()));
    let branches = workspace.branch_statuses()?;
    let rows = rows.chain(branches.iter().map(branch_row));
    let entries = worktrees.iter().map(Entry::Worktree);
    let entries: Vec<_> =
        entries.chain(branches.iter().map(|status| Entry::Branch { path: (), status })).collect();
    session.print(&entries, || {
        format!(
            "{}{DIM}{} in the pool, {} in use{DIM:#}\n",
            table(WORKTREE_HEADING, rows),
            count(pool.slots, "slot"),
            pool.busy
        )
    })
}
