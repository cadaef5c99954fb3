//! What can be done with a run once it is there: finding it, continuing, applying, undoing and committing it, and making a pull request of it.
//!
//! All but `commit` make a request from the run's own, and enter the path with that. `next` says which
//! actions are of use for a run.

mod apply;
mod commit;
mod continuation;
mod find;
mod follow;
mod merge;
mod message;
mod news;
mod next;
mod part;
mod publication;
mod purpose;
mod rounds;
mod task;
mod uncommitted;
mod undo;
mod unpushed;

pub(crate) use apply::apply;
pub(crate) use commit::commit;
pub(crate) use continuation::{
    continuing_by_caller, continuing_by_hand, continuing_in_talk, continuing_with,
    continuing_with_prompt, require_talk,
};
pub(crate) use find::{find_run, inbox, latest_runs};
pub(crate) use follow::{require_ended, saved_work};
pub(crate) use merge::merge;
pub(crate) use message::{Delivery, deliver};
pub use next::{Action, NextAction, Obstacle};
pub(crate) use publication::pull_request;
pub use purpose::Purpose;
pub(crate) use purpose::{find_run_for, find_task_for};
pub(crate) use rounds::follow_pull_request;
pub(crate) use task::Task;
pub(crate) use uncommitted::uncommitted;
pub(crate) use undo::{undo, undo_together};
