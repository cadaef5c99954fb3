//! The worktrees of Claude Code's subagents. A subagent makes no commit, and Claude Code never asks
//! for its worktree to be removed.

use serde_json::json;
use treegate::{Cleanup, Workspace};

use crate::failure::Done;
use crate::render::{self, line};
use crate::session::Session;

const PREFIX: &str = "worktree-agent-";

/// Commits the work of the subagent `id`, or removes its worktree if it has done none.
pub fn stopped(id: &str, summary: Option<&str>, session: &Session) -> Done {
    let workspace = session.open()?;
    let branch = format!("{PREFIX}{id}");
    let mut answer = json!({});
    let message = summary.unwrap_or("The work of a subagent");
    if workspace.worktree(&branch).is_err() {
        let root = workspace.root().display();
        answer["systemMessage"] =
            format!("The subagent has left its branch, so its files in {root} are not committed")
                .into();
    } else if workspace.finish_worktree(&branch, message)?.is_none() {
        answer["systemMessage"] =
            format!("To gate and land the subagent's work: treegate merge {branch}").into();
    }
    session.print(&answer, || format!("{answer}\n"))
}

/// If the `branch` that has been merged is a subagent's, this removes it with its worktree.
pub fn merged(branch: &str, workspace: &Workspace) {
    let is_id = |id: &str| id.len() >= 8 && id.bytes().all(|it| it.is_ascii_hexdigit());
    if branch.strip_prefix(PREFIX).is_some_and(is_id) && workspace.worktree(branch).is_ok() {
        render::say(&match workspace.remove_worktree(branch, Cleanup::default()) {
            Ok(removal) => super::rm::text(&removal, branch),
            Err(error) => format!("The subagent's worktree stays: {}\n", line(&error.to_string())),
        });
    }
}
