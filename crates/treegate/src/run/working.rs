//! `Frozen → Working → Captured`: a worker's slot through one attempt, and on to the next.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::capture::{Saved, Start, save_work};
use super::carry::Earlier;
use super::clash::find_clash;
use super::feedback;
use super::frozen::Frozen;
use super::slots::Base;
use crate::candidate::{Captured, Cause, Stop};
use crate::error::{Error, Result};
use crate::event::{EventKind, Stage, stage};
use crate::fs::Lock;
use crate::git::RefName;
use crate::history::{LandingMark, Work};
use crate::ids::CommitId;
use crate::pool::{Carried, Lease, SlotState};
use crate::snapshot::{Placed, Writer};

/// A longer summary is an agent's log, and makes no commit message.
const MAX_MESSAGE_LINES: usize = 100;

/// A slot in which a worker may write. Whatever differs from the base there is unsaved work.
#[must_use]
pub(super) struct Working {
    pub run: Arc<Frozen>,
    slot: WorkerSlot,
    /// Counts the worker towards `max_workers`.
    _seat: Option<Lock>,
    /// The number of the attempt, from 1.
    pub attempt: u32,
    /// What went wrong in the attempt before.
    pub feedback: Option<String>,
    pub deadline: Option<Instant>,
    /// What kind of command has written to the slot.
    pub writer: Writer,
    /// What an agent has said of its work in this attempt.
    pub summary: Option<String>,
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
    carried: Option<Carried>,
    /// The message that a commit of the carried work would have had.
    message: Option<String>,
}

/// How the worker is to try again.
enum Next {
    /// Where it left off, with this feedback.
    InSlot(String),
    FromTip(Box<Earlier>),
}

impl Working {
    pub fn start(run: &Arc<Frozen>) -> Result<Self> {
        let earlier = run.spec.earlier.as_ref();
        // Until the first capture that is this run's work, so nothing is lost if it ends before then.
        if let Some(Earlier { work: Some(work), message, .. }) = earlier {
            run.repo().keep(&RefName::run(run.id()), &work.capture)?;
            run.recorder.work_saved(work, run.spec.step.message.clone().or(message.clone()))?;
        }
        Self::start_from(run, run.spec.step.from.as_deref(), earlier, 1)
    }

    fn start_from(
        run: &Arc<Frozen>,
        from: Option<&str>,
        earlier: Option<&Earlier>,
        attempt: u32,
    ) -> Result<Self> {
        let (slot, seat) = WorkerSlot::lease(run, from, earlier)?;
        let feedback = earlier
            .map(|it| it.reason.clone() + &feedback::about_carried(it, slot.carried.as_ref()));
        Self::enter(run, (slot, seat), attempt, feedback)
    }

    pub fn lease(&self) -> &Lease {
        &self.slot.lease
    }

    pub fn base(&self) -> &CommitId {
        &self.slot.base.commit
    }

    /// The path by which a program knows the slot.
    pub fn root(&self) -> &Path {
        if self.run.worker_has_mounts() { &self.run.repo().work_tree } else { self.lease().path() }
    }

    /// Saves the slot's files to the run's ref. The first result is the change, if it can go on.
    pub fn capture(self) -> Result<(Result<Captured, Stop>, Attempt)> {
        let Self { run, mut slot, attempt: number, writer, summary, .. } = self;
        let captured = stage(run.events(), Stage::Capture, || {
            let WorkerSlot { lease, base, placed, carried, message: earlier } = &mut slot;
            let start = Start { base: &base.commit, placed, carried: carried.as_ref() };
            let Saved { work, worker_head, warnings } =
                save_work(&run.runtime.site, lease, run.id(), start, writer)?;
            warnings.into_iter().for_each(|warning| run.events().warn(warning));
            let messages = worker_head.and_then(|head| run.repo().messages(&work.base, &head).ok());
            let message = messages.map(|all| all.join("\n\n")).filter(|it| !it.is_empty());
            let summary = summary.filter(|it| it.lines().count() <= MAX_MESSAGE_LINES);
            run.captured(work, summary.or(message).or(earlier.clone()))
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
        (mut slot, _seat): (WorkerSlot, Option<Lock>),
        attempt: u32,
        feedback: Option<String>,
    ) -> Result<Self> {
        let (base, placed) = (slot.base.commit.clone(), slot.placed.clone());
        let carried = slot.carried.clone();
        slot.lease.enter(SlotState::Working { run: run.id().clone(), base, placed, carried })?;
        let deadline = run.spec.step.timeout.and_then(|it| Instant::now().checked_add(it));
        Ok(Self {
            run: run.clone(),
            slot,
            _seat,
            attempt,
            feedback,
            deadline,
            writer: Writer::Anyone,
            summary: None,
        })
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
        if self.has_retries_left() {
            return self;
        }
        let released = self.release();
        released.run.spec.pipeline.iter().flat_map(|it| &it.has_worked).for_each(|tell| tell());
        released
    }

    /// Has the fixers tidy the `captured` change.
    pub fn fix(&mut self, captured: Result<Captured, Stop>) -> Result<&Captured, Stop> {
        Ok(self.change.insert(self.run.fix(captured?, self.run.cancel())?))
    }

    /// The next attempt, if there is one left and a worker could mend what stopped this one.
    pub fn retry(self, stop: Stop) -> Result<Working, Stop> {
        let (run, number, stop) = (self.run.clone(), self.number + 1, self.explain(stop));
        let Some(next) = self.next(&stop)? else { return Err(stop) };
        run.cancel().check()?;
        let reason = stop.to_string().lines().next().unwrap_or_default().to_owned();
        run.events().emit(EventKind::Retry { attempt: number, reason });
        Ok(match next {
            Next::InSlot(feedback) => {
                let seat = run.take_seat()?;
                Working::enter(&run, (self.into_slot()?, seat), number, Some(feedback))
            }
            // It starts from the tip even with `--from`: on the old base it would conflict again.
            Next::FromTip(earlier) => {
                drop(self);
                Working::start_from(&run, None, Some(&earlier), number)
            }
        }?)
    }

    fn next(&self, stop: &Stop) -> Result<Option<Next>> {
        let (run, reason) = (&self.run, format!("{stop}\n"));
        let from_tip = |work: Option<Work>, reason| {
            let message =
                self.change.as_ref().filter(|_| work.is_some()).map(|it| it.message.clone());
            Some(Next::FromTip(Box::new(Earlier {
                run: run.id().clone(),
                work,
                message,
                reason,
                is_rerun: false,
            })))
        };
        let afresh =
            || from_tip(None, format!("{reason}You are starting again from the latest files.\n"));
        Ok(match stop {
            _ if !self.has_retries_left() => None,
            Stop::GateFailed(failure) => match failure.cause {
                // An agent is often asked to mend the very thing that fails on the tip.
                Some(Cause::Tip { explains_all: true, .. }) if run.agent.is_none() => None,
                _ => Some(Next::InSlot(feedback::about_gates(failure))),
            },
            Stop::DoesNotMerge(error) if meets_edits_kept_from_worker(run, error)? => None,
            Stop::DoesNotMerge(_) if run.ignores_markers.load(Ordering::Relaxed) => afresh(),
            Stop::DoesNotMerge(_) => {
                let work = |it: &Captured| Work::new(it.base.clone(), it.capture.clone(), it.kind);
                from_tip(self.change.as_ref().map(work), reason)
            }
            // Starting again would lose an agent's work, or that of the run that this one continues.
            Stop::Unresolved(_) if run.spec.earlier.is_some() || run.agent.is_some() => {
                Some(Next::InSlot(reason))
            }
            // A codemod knows nothing of markers, but it can make its change once more.
            Stop::Unresolved(_) => {
                run.ignores_markers.store(true, Ordering::Relaxed);
                afresh()
            }
            Stop::Error(error) => feedback::about_rejection(error).map(Next::InSlot),
            Stop::NothingToLand | Stop::NeedsReview => None,
        })
    }

    /// Lets the same attempt go on in its slot.
    pub fn resume(self) -> Result<Working> {
        let (run, number) = (self.run.clone(), self.number);
        Working::enter(&run, (self.into_slot()?, None), number, None)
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
        self.number <= self.run.spec.step.retries.unwrap_or(0)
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
    /// The base is settled first, and only then does the run wait for a seat.
    fn lease(
        run: &Frozen,
        from: Option<&str>,
        earlier: Option<&Earlier>,
    ) -> Result<(Self, Option<Lock>)> {
        let (base, extras, carried) = stage(run.events(), Stage::Base, || {
            let (base, extras) = run.base(from)?;
            let carried = earlier.map(|it| it.onto(run.repo(), &base.commit)).transpose()?;
            Ok::<_, Error>((base, extras, carried.flatten()))
        })?;
        let seat = run.take_seat()?;
        let (lease, mut placed) = stage(run.events(), Stage::Lease, || {
            run.lease_for_worker(&base, carried.as_ref(), extras)
        })?;
        run.cancel().check()?;
        placed.caches.extend(run.agent.iter().flat_map(|agent| agent.leaves()));
        run.note_lease(&lease);
        lease.open_to_worker(&base.commit, carried.as_ref())?;
        let message = earlier.and_then(|it| it.message.clone());
        Ok((Self { lease, base, placed, carried, message }, seat))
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
