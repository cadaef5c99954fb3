//! A run that holds a worker's slot: stages 2, 3, 5 and 10.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::Run;
use super::save::save_work;
use super::ticket::Change;
use crate::error::{Error, Result};
use crate::event::{Emit, Quiet, Stage, stage};
use crate::history::Work;
use crate::ids::{CommitId, RunId, StepId};
use crate::pool::{Lease, Role, SlotState};
use crate::report::{GateReport, Outcome, Report};
use crate::snapshot::{Placed, Writer};
use crate::worktree::WorktreeExtras;

/// A worktree of a step's own. A closure worker is lent one, and [`isolate`](crate::Workspace::isolate)
/// returns one. Dropping it is the same as [`release`](Self::release).
pub struct StepContext {
    pub(super) run: Run,
    pub(super) bench: Option<Bench>,
    path: PathBuf,
    pub(super) writer: Writer,
    pub(super) feedback: Option<String>,
    pub(super) deadline: Option<Instant>,
    finished: bool,
}

/// A slot at a base.
pub(super) struct Bench {
    pub lease: Lease,
    base: CommitId,
    placed: Placed,
    /// The landings after this mark are not in the base.
    pub mark: i64,
}

impl StepContext {
    /// The root of the worktree.
    pub fn worktree_path(&self) -> &Path {
        &self.path
    }

    /// The step's name.
    pub fn step_id(&self) -> &StepId {
        &self.run.step.id
    }

    /// The run's id.
    pub fn run_id(&self) -> &RunId {
        &self.run.id
    }

    /// The checkout's HEAD when the run began.
    pub fn original_head(&self) -> &CommitId {
        &self.run.head.commit
    }

    /// On a retry, what went wrong in the attempt before: the gate's name and output, or the conflict.
    pub fn feedback(&self) -> Option<&str> {
        self.feedback.as_deref()
    }

    /// Whether the worker should stop, because the run was cancelled or its time is up.
    pub fn is_cancelled(&self) -> bool {
        self.run.cancel().is_cancelled() || self.is_late()
    }

    /// Saves the work so far and runs the gates on it, without landing it. The worktree stays.
    /// A failed gate is among the reports, not an error.
    pub fn check(&mut self) -> Result<Vec<GateReport>> {
        let work = self.capture();
        self.resume_work()?;
        self.run.try_out(&Change::of_work(&work?)?)
    }

    /// Gates and lands the work, and gives the worktree back.
    pub fn submit(mut self) -> Result<Report> {
        let result = self.capture().and_then(|work| self.hand_in(&work, false));
        self.finish(result)
    }

    /// Saves the work to the run's ref without gating or landing it, and gives the worktree back.
    pub fn release(mut self) -> Result<Report> {
        self.hold()
    }

    pub(crate) fn open(run: Run) -> Result<Self> {
        let mut context = Self {
            run,
            bench: None,
            path: PathBuf::new(),
            writer: Writer::Anyone,
            feedback: None,
            deadline: None,
            finished: false,
        };
        match context.set_up() {
            Ok(()) => Ok(context),
            Err(error) => context.finish(Err(error)).map(|_| context),
        }
    }

    /// Stages 2 and 3.
    pub(super) fn set_up(&mut self) -> Result<()> {
        self.bench = None;
        let run = &self.run;
        let (base, extras, mark) = stage(run, Stage::Base, || run.base())?;
        let (mut lease, placed) = stage(run, Stage::Lease, || {
            std::thread::scope(|scope| {
                // The first gate slot is checked out beside the worker's. If that fails, it fails
                // again when it is needed, and is reported then.
                if !run.gates.is_empty() && !run.pool.has_slot(Role::Gate) {
                    scope.spawn(|| {
                        run.pool
                            .lease(Role::Gate, &run.id)?
                            .prepare(&base, &run.preparation(extras, &Quiet, run.cancel()))
                    });
                }
                let mut lease = run.pool.lease(Role::Work, &run.id)?;
                let placed = lease.prepare(&base, &run.preparation(extras, run, run.cancel()))?;
                Ok::<_, Error>((lease, placed))
            })
        })?;
        run.cancel().check()?;
        run.register(&lease);
        lease.enter(SlotState::Working {
            run: run.id.clone(),
            base: base.clone(),
            placed: placed.clone(),
        })?;
        self.path = lease.path().to_owned();
        self.bench = Some(Bench { lease, base, placed, mark });
        Ok(())
    }

    /// Marks the slot as holding unsaved work again, after a capture.
    pub(super) fn resume_work(&mut self) -> Result<()> {
        let Some(Bench { lease, base, placed, .. }) = &mut self.bench else { return Ok(()) };
        lease.mirror.expose();
        lease.enter(SlotState::Working {
            run: self.run.id.clone(),
            base: base.clone(),
            placed: placed.clone(),
        })
    }

    /// Stage 5.
    pub(super) fn capture(&mut self) -> Result<Work> {
        let (run, site) = (&self.run, &self.run.engine.site);
        let mut bench = self
            .bench
            .take()
            .ok_or_else(|| Error::worktree(&self.path, "the step no longer has this worktree"))?;
        stage(run, Stage::Capture, || {
            let saved = save_work(
                site,
                &mut bench.lease,
                &run.id,
                &bench.base,
                &bench.placed,
                self.writer,
            )?;
            self.bench = Some(bench);
            if let Some(head) = saved.worker_head.filter(|_| run.step.message.is_none()) {
                let messages = site.repo.messages(&saved.work.base, &head).unwrap_or_default();
                run.record().message =
                    Some(messages.join("\n\n")).filter(|message| !message.is_empty());
            }
            run.record().set_work(site, saved.work.clone())?;
            run.save_record().map(|()| saved.work)
        })
    }

    /// Stages 6 to 9. The slot goes back to the pool first, unless a retry may want it.
    pub(super) fn hand_in(&mut self, work: &Work, may_retry: bool) -> Result<Outcome> {
        let mark = self.bench.as_ref().map(|bench| bench.mark);
        if !may_retry {
            self.give_back();
        }
        let change = Change::of_work(work)?;
        if self.run.record().report.changes.is_empty() {
            return match self.run.step.require_changes {
                true => Err(Error::worker_failed("it changed nothing, and changes are required")),
                false => Ok(Outcome::Unchanged),
            };
        }
        self.run.submit(&change).map_err(|error| self.run.explain_clash(error, work, mark))
    }

    pub(super) fn finish(&mut self, result: Result<Outcome>) -> Result<Report> {
        self.finished = true;
        self.give_back();
        self.run.finish(result)
    }

    pub(super) fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    fn hold(&mut self) -> Result<Report> {
        let result =
            self.capture().and_then(|_| match self.run.record().report.changes.is_empty() {
                _ if std::thread::panicking() => Err(Error::worker_failed("it panicked")),
                true => Ok(Outcome::Unchanged),
                false => Ok(Outcome::Held),
            });
        self.finish(result)
    }

    /// Stage 10.
    fn give_back(&mut self) {
        let Some(Bench { lease, base, .. }) = self.bench.take() else { return };
        let released = stage(&self.run, Stage::Release, || {
            // A branch that stayed checked out in an idle slot could be checked out nowhere else.
            let on_branch = self.run.engine.site.repo.branch_of(lease.registration())?.is_some();
            if on_branch { lease.register(&base) } else { Ok::<_, Error>(()) }
        });
        if let Err(error) = released {
            self.run.warn(format!("the slot was not reset: {error}"));
        }
    }
}

impl Drop for StepContext {
    fn drop(&mut self) {
        if !self.finished {
            // The history has the outcome, a failure included.
            let _ = self.hold();
        }
    }
}

impl std::fmt::Debug for StepContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StepContext")
            .field("run", &self.run.id)
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

impl Run {
    /// Stage 2: the commit that the worker starts from, and the mark of the last landing in it.
    pub(super) fn base(&self) -> Result<(CommitId, &WorktreeExtras, i64)> {
        let site = &self.engine.site;
        let turn = self.lane.lock(self)?;
        let (tip, mark) = (turn.tip(&self.target)?, site.history.landing_mark()?);
        drop(turn);
        let base = match &self.step.from {
            Some(revision) => site.repo.resolve(revision)?,
            None => tip.commit(&site.repo)?,
        };
        Ok((base, self.gather_extras(&tip)?, mark))
    }
}
