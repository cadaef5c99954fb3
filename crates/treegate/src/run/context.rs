//! A worktree that a library's caller works in, and drives along the path one call at a time.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::frozen::Frozen;
use super::new_run::NewRun;
use super::path::integrate;
use super::recorder::Ending;
use super::trial::{Occasion, gate_tip, test_alone};
use super::working::Working;
use super::{change, explain, fix, generate};
use crate::cancel::CancelToken;
use crate::candidate::Stop;
use crate::error::{Error, Result};
use crate::ids::{CommitId, RunId, StepId};
use crate::report::{GateReport, Report};
use crate::runtime::Runtime;

/// A worktree of a step's own. A closure worker is lent one, and [`isolate`](crate::Workspace::isolate)
/// returns one. Dropping it is the same as [`release`](Self::release).
pub struct StepContext {
    run: Arc<Frozen>,
    path: PathBuf,
    feedback: Option<String>,
    deadline: Option<Instant>,
    /// It is `None` once the run has ended, and in a context that is lent to a closure.
    working: Option<Working>,
}

impl StepContext {
    /// The root of the worktree.
    pub fn worktree_path(&self) -> &Path {
        &self.path
    }

    /// The step's name.
    pub fn step_id(&self) -> &StepId {
        &self.run.request.options.name
    }

    /// The run's id.
    pub fn run_id(&self) -> &RunId {
        self.run.id()
    }

    /// The checkout's HEAD when the run began.
    pub fn original_head(&self) -> &CommitId {
        &self.run.head.commit
    }

    /// What went wrong in the attempt before, or in the run that this one continues: the gate's name
    /// and output, or the conflicts.
    pub fn feedback(&self) -> Option<&str> {
        self.feedback.as_deref()
    }

    /// The paths that the step may change, the rules that it must keep to, and the guard and the reviewers, as an agent is told them.
    pub fn rules(&self) -> String {
        change::describe(&self.run)
    }

    /// Whether the worker should stop, because the run was cancelled or its time is up.
    pub fn is_cancelled(&self) -> bool {
        self.run.cancel().is_cancelled() || self.is_late()
    }

    /// Saves the work so far and runs the gates on it, without landing it. The worktree stays.
    /// A failed gate is among the reports, not an error.
    pub fn check(&mut self) -> Result<Vec<GateReport>> {
        self.check_until(&CancelToken::new())
    }

    /// As [`check`](Self::check), with a token that stops the gates and leaves the step open.
    pub fn check_until(&mut self, cancel: &CancelToken) -> Result<Vec<GateReport>> {
        let run = self.run.clone();
        let cancel = self.run.cancel().or(cancel);
        let saved = self.take_working()?.capture();
        let resumed = saved.and_then(|(captured, attempt)| Ok((captured, attempt.resume()?)));
        let (captured, working) = resumed.map_err(|error| run.recorder.fail(error))?;
        self.working = Some(working);
        let fixed = captured.and_then(|it| fix::fix(&run, it, &[], &cancel));
        let fixed = fixed.and_then(|it| generate::as_on_tip(&run, it, (run.events(), &cancel)));
        let tested = fixed.and_then(|it| test_alone(&run, &it, Occasion::Alone, &cancel));
        match tested.map_err(|stop| explain::blame(&run, stop, &cancel)) {
            Ok(passed) => Ok(passed.own().reports().to_vec()),
            Err(Stop::GateFailed(failure)) => Ok(failure.reports),
            Err(stop) => {
                stop.into_error().map_or_else(|| gate_tip(&run, run.events(), &cancel), Err)
            }
        }
    }

    /// Gates and lands the work, and gives the worktree back.
    pub fn submit(mut self) -> Result<Report> {
        let working = self.take_working()?;
        let run = &self.run;
        let submit = || {
            let (captured, attempt) = working.capture()?;
            let mut attempt = attempt.release();
            attempt
                .fix(captured)
                .and_then(|it| integrate(run, it))
                .map_err(|stop| attempt.explain(stop))
        };
        super::publish::finish(run, submit())
    }

    /// Saves the work to the run's ref without gating or landing it, and gives the worktree back.
    pub fn release(mut self) -> Result<Report> {
        self.save()
    }

    pub(crate) fn open(runtime: &Arc<Runtime>, mut new: NewRun) -> Result<Self> {
        let earlier = new.earlier.take();
        let run = Frozen::new(runtime, new)?;
        let working =
            Working::start(&run, earlier.as_ref()).map_err(|error| run.recorder.fail(error))?;
        // Nothing here is an attempt that a time-out could bound.
        let mut context = Self::lent(&working);
        context.deadline = None;
        context.working = Some(working);
        Ok(context)
    }

    /// A view of `working` that cannot end the run, since a closure gets only a shared reference.
    pub(super) fn lent(working: &Working) -> Self {
        Self {
            run: working.run.clone(),
            path: working.lease().path().to_owned(),
            feedback: working.feedback.clone(),
            deadline: working.deadline,
            working: None,
        }
    }

    pub(super) fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    fn take_working(&mut self) -> Result<Working> {
        let gone = || Error::worktree(&self.path, "the step no longer has this worktree");
        self.working.take().ok_or_else(gone)
    }

    fn save(&mut self) -> Result<Report> {
        let saved = self.take_working()?.capture().map(|(captured, _attempt)| captured);
        self.run.recorder.finish(match saved {
            Err(error) => Err(error.into()),
            Ok(_) if std::thread::panicking() => Err(Error::worker_failed("it panicked").into()),
            Ok(_) if self.run.recorder.presence.was_asked_to_stop() => {
                Err(Error::interrupted().into())
            }
            Ok(Err(Stop::NothingToLand)) => Ok(Ending::Unchanged),
            Ok(_) => Ok(Ending::Saved),
        })
    }
}

impl Drop for StepContext {
    fn drop(&mut self) {
        // The history has the outcome, even if it is a failure.
        let _ = self.save();
    }
}

impl std::fmt::Debug for StepContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StepContext")
            .field("run", self.run.id())
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
