//! `treegate list`

use crate::failure::Done;
use crate::render::{DIM, WORKTREE_HEADING, count, table, worktree_row};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let worktrees = workspace.worktree_statuses()?;
    let pool = workspace.status()?.pool;
    let rows = worktrees.iter().map(|it| worktree_row(it, workspace.root()));
    session.print(&worktrees, || {
        format!(
            "{}{DIM}{} in the pool, {} in use{DIM:#}\n",
            table(WORKTREE_HEADING, rows),
            count(pool.slots, "slot"),
            pool.busy
        )
    })
}
