//! The run that follows a pull request. It has no change of its own, and is there to be listed, waited for and stopped.

use std::sync::Arc;

use super::frozen::Frozen;
use super::new_run::NewRun;
use super::recorder::Ending;
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::report::{Land, PullRequest, Report};
use crate::runtime::Runtime;

pub(crate) struct Watch<'a>(&'a Frozen);

impl Watch<'_> {
    pub fn cancel(&self) -> &CancelToken {
        self.0.cancel()
    }

    pub fn events(&self) -> &dyn Emit {
        self.0.events()
    }

    pub fn seen(&self, pull_request: PullRequest) {
        if self.0.recorder.pull_request_seen(pull_request.clone()) {
            self.events().emit(EventKind::PullRequest { pull_request });
        }
    }
}

/// The run lasts as long as `work` does. If another run has failed there, the caller gets that one's error.
pub(crate) fn watch(
    runtime: &Arc<Runtime>,
    mut new: NewRun,
    work: impl FnOnce(&Watch<'_>) -> Result<()>,
) -> Result<Report> {
    new.request.options.land = Some(Land::None);
    new.request.options.no_gates = true;
    let run = Frozen::new(runtime, new)?;
    runtime.announce_start(run.id());
    let error = match stage(run.events(), Stage::Follow, || work(&Watch(&run))) {
        Ok(()) => return run.recorder.finish(Ok(Ending::Unchanged)),
        Err(error) => error,
    };
    let Some(failed) = error.report().filter(|_| !run.cancel().is_cancelled()) else {
        return Err(run.recorder.fail(error));
    };
    let reason = format!("run {} did not land, and is in the inbox: {error}", failed.run);
    run.recorder.fail(Error::refused(reason));
    Err(error)
}
