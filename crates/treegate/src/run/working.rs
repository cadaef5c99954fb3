//! `Frozen → Working → Captured`: a worker's slot through one attempt, and on to the next.

use std::sync::Arc;
use std::time::Instant;

use super::capture::{Saved, save_work};
use super::clash::find_clash;
use super::frozen::Frozen;
use super::slots::Base;
use crate::candidate::{Captured, Cause, Stop};
use crate::error::{Error, Result};
use crate::event::{EventKind, Stage, stage};
use crate::history::LandingMark;
use crate::pool::{Lease, SlotState};
use crate::snapshot::{Placed, Writer};

/// A slot in which a worker may write. Whatever differs from the base there is unsaved work.
#[must_use]
pub(super) struct Working {
    pub run: Arc<Frozen>,
    slot: WorkerSlot,
    /// The number of the attempt, from 1.
    pub attempt: u32,
    /// What went wrong in the attempt before.
    pub feedback: Option<String>,
    pub deadline: Option<Instant>,
    /// What kind of command has written to the slot.
    pub writer: Writer,
}

/// An attempt whose work is saved.
#[must_use]
pub(super) struct Attempt {
    run: Arc<Frozen>,
    number: u32,
    /// The change, once the fixers have run.
    change: Option<Captured>,
    changed_nothing: bool,
    /// The landings after this mark were not in its base.
    mark: LandingMark,
    /// It is `None` once the slot has gone back to the pool.
    slot: Option<WorkerSlot>,
}

/// A leased slot that has been brought to a base.
struct WorkerSlot {
    lease: Lease,
    base: Base,
    placed: Placed,
}

impl Working {
    pub fn start(run: &Arc<Frozen>) -> Result<Self> {
        Self::enter(run, WorkerSlot::lease(run, run.spec.step.from.as_deref())?, 1, None)
    }

    pub fn lease(&self) -> &Lease {
        &self.slot.lease
    }

    /// Saves the slot's files to the run's ref. The first result is the change, if it can go on.
    pub fn capture(self) -> Result<(Result<Captured, Stop>, Attempt)> {
        let Self { run, mut slot, attempt: number, writer, .. } = self;
        let captured = stage(run.events(), Stage::Capture, || {
            let WorkerSlot { lease, base, placed } = &mut slot;
            let Saved { work, worker_head, warnings } =
                save_work(&run.runtime.site, lease, run.id(), &base.commit, placed, writer)?;
            warnings.into_iter().for_each(|warning| run.events().warn(warning));
            let messages = worker_head.and_then(|head| run.repo().messages(&work.base, &head).ok());
            let message = messages.map(|all| all.join("\n\n")).filter(|it| !it.is_empty());
            run.captured(work, message)
        })?;
        let (changed_nothing, mark) =
            (matches!(captured, Err(Stop::NothingToLand)), slot.base.mark);
        Ok((
            captured,
            Attempt { run, number, change: None, changed_nothing, mark, slot: Some(slot) },
        ))
    }

    fn enter(
        run: &Arc<Frozen>,
        mut slot: WorkerSlot,
        attempt: u32,
        feedback: Option<String>,
    ) -> Result<Self> {
        let (base, placed) = (slot.base.commit.clone(), slot.placed.clone());
        slot.lease.enter(SlotState::Working { run: run.id().clone(), base, placed })?;
        let deadline = run.spec.step.timeout.and_then(|it| Instant::now().checked_add(it));
        Ok(Self { run: run.clone(), slot, attempt, feedback, deadline, writer: Writer::Anyone })
    }
}

impl Attempt {
    /// Gives the slot back to the pool, so that it is free while the gates run.
    pub fn release(mut self) -> Self {
        self.release_slot();
        self
    }

    /// As [`release`](Self::release), but it keeps the slot if the worker may have to go on in it.
    pub fn release_unless_retrying(self) -> Self {
        if self.has_retries_left() { self } else { self.release() }
    }

    /// Has the fixers tidy the `captured` change.
    pub fn fix(&mut self, captured: Result<Captured, Stop>) -> Result<&Captured, Stop> {
        Ok(self.change.insert(self.run.fix(captured?, self.run.cancel())?))
    }

    /// The next attempt, if there is one left and a worker could mend what stopped this one.
    pub fn retry(self, stop: Stop) -> Result<Working, Stop> {
        let (run, number, stop) = (self.run.clone(), self.number + 1, self.explain(stop));
        let reason = stop.to_string();
        let feedback = match &stop {
            _ if !self.has_retries_left() => return Err(stop),
            Stop::DoesNotMerge(error) if meets_edits_kept_from_worker(&run, error)? => {
                return Err(stop);
            }
            Stop::GateFailed(failure) => match failure.cause {
                Some(Cause::Tip { explains_all: true, .. }) => return Err(stop),
                _ => super::feedback::about_gates(failure),
            },
            Stop::DoesNotMerge(_) => {
                format!("{reason}\nYou are starting again from the latest files.\n")
            }
            Stop::NothingToLand | Stop::Error(_) => return Err(stop),
        };
        run.cancel().check()?;
        let reason = reason.lines().next().unwrap_or_default().to_owned();
        run.events().emit(EventKind::Retry { attempt: number, reason });
        let slot = match stop {
            Stop::GateFailed(_) => self.into_slot()?,
            // It starts from the tip even with `--from`: on the old base it would conflict again.
            _ => {
                drop(self);
                WorkerSlot::lease(&run, None)?
            }
        };
        Ok(Working::enter(&run, slot, number, Some(feedback))?)
    }

    /// Lets the same attempt go on in its slot.
    pub fn resume(self) -> Result<Working> {
        let (run, number) = (self.run.clone(), self.number);
        Working::enter(&run, self.into_slot()?, number, None)
    }

    /// Adds what only the worker's side knows: whether changes were required, and which earlier
    /// run a failed change clashes with.
    pub fn explain(&self, stop: Stop) -> Stop {
        match stop {
            Stop::NothingToLand if self.run.spec.step.require_changes && self.changed_nothing => {
                Error::worker_failed("it changed nothing, and changes are required").into()
            }
            Stop::GateFailed(mut failure)
                if failure.blocking().all(|it| it.fails_without_change != Some(true)) =>
            {
                let find = |it| find_clash(&self.run, it, self.mark, &failure.reports).ok()?;
                failure.cause = self.change.as_ref().and_then(find);
                Stop::GateFailed(failure)
            }
            stop => stop,
        }
    }

    fn has_retries_left(&self) -> bool {
        self.number <= self.run.spec.step.retries
    }

    fn into_slot(mut self) -> Result<WorkerSlot> {
        let mut slot = self.slot.take().ok_or_else(Error::interrupted)?;
        slot.lease.mirror.expose();
        Ok(slot)
    }

    fn release_slot(&mut self) {
        if let Some(slot) = self.slot.take()
            && let Err(error) = stage(self.run.events(), Stage::Release, || slot.lease.release())
        {
            self.run.events().warn(format!("the slot was not reset: {error}"));
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.release_slot();
    }
}

impl WorkerSlot {
    fn lease(run: &Frozen, from: Option<&str>) -> Result<Self> {
        let (base, extras) = stage(run.events(), Stage::Base, || run.base(from))?;
        let (lease, placed) =
            stage(run.events(), Stage::Lease, || run.lease_for_worker(&base, extras))?;
        run.cancel().check()?;
        run.note_lease(&lease);
        run.confinement.as_ref().map(|_| lease.lend(&base.commit)).transpose()?;
        Ok(Self { lease, base, placed })
    }
}

/// Whether the conflict is with uncommitted edits that `--from` kept the worker away from. Another
/// attempt would start from those, and could overwrite them.
fn meets_edits_kept_from_worker(run: &Frozen, error: &Error) -> Result<bool> {
    let (Error::Conflict { paths, .. }, Some(_)) = (error, &run.spec.step.from) else {
        return Ok(false);
    };
    let (repo, to) = (run.repo(), &run.destination);
    let tip = to.lane.lock(run.events())?.tip(&to.target)?;
    let edits = repo.diff(Some(&repo.tree_of(&tip.head.commit)?), &tip.tree)?;
    Ok(edits.iter().any(|edit| paths.iter().any(|path| path == edit.path.as_path())))
}
