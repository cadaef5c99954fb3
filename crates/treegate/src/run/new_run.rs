//! A request on its way into the path, with all that belongs to this process and is not stored.

use std::sync::Arc;

use super::carry::Earlier;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::event::EventKind;
use crate::fs::Lock;
use crate::pool::WorktreeRegistry;
use crate::request::{Kind, Request, Step, Talk, WorkerOutput};

pub(crate) struct NewRun {
    pub request: Request,
    pub caller: Caller,
    /// What its worker goes on from.
    pub earlier: Option<Earlier>,
    /// What the user should know about the request.
    pub warnings: Vec<String>,
    pub held_until_recorded: Option<Lock>,
}

/// What ties a run to the call that has made it.
pub(crate) struct Caller {
    pub cancel: CancelToken,
    pub output: WorkerOutput,
    pub keep_output: bool,
    /// Where the run's slots are listed, if anywhere.
    pub worktrees: Option<WorktreeRegistry>,
    pub overseer: Arc<dyn Overseer>,
    /// It is there if the user works with the agent in its own terminal interface.
    pub talk: Option<Talk>,
}

/// Whoever has a say in a run while it goes, such as its group. By default it has none.
pub(crate) trait Overseer: Send + Sync {
    /// Whether the worker's saved work is to be gated and landed. `is_untouched` is true if the
    /// worker has left its files as it found them.
    fn accepts_work(&self, _is_untouched: bool) -> bool {
        true
    }

    /// The worker will not run again.
    fn has_worked(&self) {}

    /// Whether the change has to pass alone, and then ask [`lets_land`](Self::lets_land).
    fn picks_what_lands(&self) -> bool {
        false
    }

    /// Waits for its say on a change of so many lines that has passed. Without it, the change is held.
    fn lets_land(&self, _lines: u64, _cancel: &CancelToken) -> Result<bool> {
        Ok(true)
    }

    fn hear(&self, _event: &EventKind) {}
}

struct Nobody;

impl Overseer for Nobody {}

impl NewRun {
    pub fn at_terminal(mut self, talk: &Talk) -> Self {
        self.caller.talk = Some(talk.clone());
        self
    }

    pub fn new(kind: Kind, step: &Step) -> Self {
        let caller = Caller {
            cancel: step.cancel.clone(),
            output: step.output,
            keep_output: step.keep_output,
            worktrees: None,
            overseer: Arc::new(Nobody),
            talk: None,
        };
        let request = Request::new(kind, step.options.clone());
        Self { request, caller, earlier: None, warnings: Vec::new(), held_until_recorded: None }
    }
}
