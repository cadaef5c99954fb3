//! `Frozen → Working → Captured`: a worker's slot through one attempt, and on to the next.

use std::sync::Arc;
use std::time::Instant;

use super::capture::{Saved, Start, save_work};
use super::carry::{Brought, Earlier, Resolver};
use super::desk::Desk;
use super::explain::find_clash;
use super::frozen::Frozen;
use super::retry::{Retry, retry_after};
use super::slots::Base;
use super::{change, feedback, fix};
use crate::candidate::{Captured, Stop};
use crate::error::{Error, Result};
use crate::event::{EventKind, Stage, stage};
use crate::fs::Lock;
use crate::gate::Passed;
use crate::git::RefName;
use crate::guard;
use crate::history::{ChangeKind, LandingMark, Work};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::pool::{Carried, Lease, Rebase, Role, Services, SlotState};
use crate::request::Worker;
use crate::snapshot::Placed;

/// A longer summary is an agent's log, and makes no commit message.
const MAX_MESSAGE_LINES: usize = 100;

/// A slot in which a worker may write. Whatever differs from the base there is unsaved work.
#[must_use]
pub(crate) struct Working {
    pub run: Arc<Frozen>,
    /// Those of this attempt. They end before the slot is given back.
    services: Services,
    slot: WorkerSlot,
    /// Counts the worker towards `max_workers`.
    _seat: Option<Lock>,
    /// The number of the attempt, from 1.
    pub attempt: u32,
    /// What went wrong in the attempt before.
    pub feedback: Option<String>,
    pub deadline: Option<Instant>,
    /// What an agent has said of its work in this attempt.
    pub summary: Option<String>,
    /// True once the worker has been given conflicts, and has left them.
    ignores_markers: bool,
    hold: HeardHold,
}

/// The guard's hold goes back to an agent once, whatever retries it has used.
#[derive(Clone, Default)]
enum HeardHold {
    #[default]
    NotYet,
    /// It is answering now. These are the held change's files, and the message that a commit of it would have.
    Answering(TreeId, Option<String>),
    Answered,
}

/// An attempt whose work is saved.
#[must_use]
pub(super) struct Attempt {
    run: Arc<Frozen>,
    number: u32,
    /// What the worker has made.
    work: Work,
    /// The message that a commit of it would have.
    message: Option<String>,
    /// The change, once the fixers have run.
    change: Option<Captured>,
    changed_nothing: bool,
    ignores_markers: bool,
    has_heard_hold: bool,
    /// The landings after this mark were not in its base.
    mark: LandingMark,
    /// The generated files that have to be made again.
    stale: Vec<RepoPath>,
    /// It is `None` once the slot has gone back to the pool.
    slot: Option<WorkerSlot>,
}

/// A leased slot that has been brought to a base.
struct WorkerSlot {
    lease: Lease,
    base: Base,
    placed: Placed,
    carried: Option<Carried>,
    rebase: Option<Rebase>,
    /// The generated files that both the tip and the carried work had edited.
    remade: Vec<RepoPath>,
    /// The message that a commit of the carried work would have had.
    message: Option<String>,
}

impl Working {
    pub fn start(run: &Arc<Frozen>, earlier: Option<&Earlier>) -> Result<Self> {
        // Until the first capture that is this run's work, so nothing is lost if it ends before then.
        if let Some(Earlier { work: Some(work), message, .. }) = earlier {
            run.repo().keep(&RefName::run(run.id()), &work.capture)?;
            run.recorder
                .work_saved(work, run.request.options.message.clone().or(message.clone()))?;
        }
        Self::start_from(run, run.request.options.from.as_deref(), earlier, 1, || take_seat(run))
    }

    fn start_from(
        run: &Arc<Frozen>,
        from: Option<&str>,
        earlier: Option<&Earlier>,
        attempt: u32,
        take_seat: impl FnOnce() -> Result<Option<Lock>>,
    ) -> Result<Self> {
        let (slot, seat) = WorkerSlot::lease(run, from, earlier, take_seat)?;
        let feedback = earlier.map(|it| {
            it.reason.clone() + &feedback::about_carried(it, slot.carried.as_ref(), &slot.remade)
        });
        Self::enter(run, (slot, seat), attempt, feedback)
    }

    /// Whether its feedback is a hold of the guard's.
    pub fn is_answering_hold(&self) -> bool {
        matches!(self.hold, HeardHold::Answering(..))
    }

    pub fn lease(&self) -> &Lease {
        &self.slot.lease
    }

    pub fn base(&self) -> &CommitId {
        &self.slot.base.commit
    }

    pub(super) fn desk(&self) -> Desk<'_> {
        let run = &*self.run;
        Desk {
            run,
            lease: &self.slot.lease,
            base: &self.slot.base,
            confinement: run.confinement.as_ref(),
            deadline: self.deadline,
            services: &self.services,
        }
    }

    /// Saves the slot's files to the run's ref. The first result is the change, if it can go on.
    pub fn capture(self) -> Result<(Result<Captured, Stop>, Attempt)> {
        let Self { run, mut slot, attempt: number, summary, ignores_markers, hold, .. } = self;
        drop(self.services);
        let (captured, work, message) = stage(run.events(), Stage::Capture, || {
            let WorkerSlot { lease, base, placed, carried, rebase, message: earlier, .. } =
                &mut slot;
            let start = Start {
                base: &base.commit,
                placed,
                carried: carried.as_ref(),
                rebase: rebase.as_ref(),
            };
            let Saved { work, worker_head, warnings } =
                save_work(&run.runtime.site, lease, run.id(), start)?;
            for warning in warnings {
                run.events().warn(warning);
            }
            let messages = worker_head.and_then(|head| run.repo().messages(&work.base, &head).ok());
            let message = messages.map(|all| all.join("\n\n")).filter(|it| !it.is_empty());
            let summary = summary.filter(|it| it.lines().count() <= MAX_MESSAGE_LINES);
            let message = match &hold {
                // Its answer is then its reason, and no summary of the change.
                HeardHold::Answering(held, message)
                    if *held == run.repo().tree_of(&work.capture)? =>
                {
                    message.clone()
                }
                _ => summary.or(message).or(earlier.clone()),
            };
            Ok::<_, Error>((change::record(&run, work.clone(), message.clone())?, work, message))
        })?;
        let changed_nothing = matches!(captured, Err(Stop::NothingToLand));
        let mark = slot.base.mark;
        let stale = slot.remade.clone();
        Ok((
            captured,
            Attempt {
                run,
                number,
                work,
                message,
                change: None,
                changed_nothing,
                ignores_markers,
                has_heard_hold: !matches!(hold, HeardHold::NotYet),
                mark,
                stale,
                slot: Some(slot),
            },
        ))
    }

    fn enter(
        run: &Arc<Frozen>,
        (mut slot, _seat): (WorkerSlot, Option<Lock>),
        attempt: u32,
        feedback: Option<String>,
    ) -> Result<Self> {
        let services = match &run.confinement {
            Some(sandbox) => {
                let may_mend = attempt > 1 || run.request.parent.is_some();
                let watch = (run.events(), run.cancel());
                run.slots.start_services((&slot.lease, sandbox), &slot.base, may_mend, watch)?
            }
            None => Services::default(),
        };
        slot.lease.enter(SlotState::Working {
            run: run.id().clone(),
            base: slot.base.commit.clone(),
            placed: slot.placed.clone(),
            carried: slot.carried.clone(),
            rebase: slot.rebase.clone().map(Box::new),
        })?;
        let deadline = run.request.options.timeout.and_then(|it| Instant::now().checked_add(it));
        Ok(Self {
            run: run.clone(),
            services,
            slot,
            _seat,
            attempt,
            feedback,
            deadline,
            summary: None,
            ignores_markers: false,
            hold: HeardHold::NotYet,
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
        if self.has_retries_left() || self.may_hear_hold() {
            return self;
        }
        let released = self.release();
        released.run.caller.overseer.has_worked();
        released
    }

    /// Has the fixers tidy the `captured` change.
    pub fn fix(&mut self, captured: Result<Captured, Stop>) -> Result<&Captured, Stop> {
        Ok(self.change.insert(fix::fix(&self.run, captured?, &self.stale, self.run.cancel())?))
    }

    /// The next attempt, if there is one left and a worker could mend what stopped this one.
    pub fn retry(self, stop: Stop) -> Result<Working, Stop> {
        let run = self.run.clone();
        let stop = self.explain(stop);
        let retry = if self.has_retries_left() {
            retry_after(&run, &stop, self.ignores_markers)?
        } else {
            None
        };
        let Some(retry) = retry else { return Err(stop) };
        let reason = stop.to_string().lines().next().unwrap_or_default().to_owned();
        Ok(self.again(retry, reason, matches!(stop, Stop::DoesNotMerge(_)))?)
    }

    /// Whether the guard holds the change that has `passed`, and its agent is to hear of that first.
    pub fn may_answer(&self, passed: &Passed) -> bool {
        self.may_hear_hold() && feedback::about_guard(passed.own().holds()).is_some()
    }

    /// The attempt in which the agent mends its change, or stands by it.
    pub fn answer(self, passed: &Passed) -> Result<Working> {
        let holds = passed.own().holds();
        let feedback = feedback::about_guard(holds).unwrap_or_default();
        let reason = holds.iter().find_map(|it| guard::reason_in(&it.reason)).unwrap_or_default();
        let hold = HeardHold::Answering(
            self.run.repo().tree_of(&self.work.capture)?,
            self.message.clone(),
        );
        let working =
            self.again(Retry { feedback, resolver: Resolver::Worker }, reason.into(), false)?;
        Ok(Working { hold, ..working })
    }

    fn again(
        self,
        Retry { feedback, resolver }: Retry,
        reason: String,
        has_conflicts: bool,
    ) -> Result<Working> {
        let run = self.run.clone();
        let number = self.number + 1;
        let hold = if self.has_heard_hold { HeardHold::Answered } else { HeardHold::NotYet };
        let ignores_markers = self.ignores_markers || resolver == Resolver::Afresh;
        run.cancel().check()?;
        run.events().emit(EventKind::Retry { attempt: number, reason });
        // The tip may move during the wait for a seat.
        let seat = take_seat(&run)?;
        let is_on_tip = run.tip(run.cancel())?.tree == run.repo().tree_of(&self.work.base)?;
        let working = if is_on_tip && resolver != Resolver::Afresh && !has_conflicts {
            Working::enter(&run, (self.into_slot()?, seat), number, Some(feedback))?
        } else {
            let earlier = self.as_earlier(feedback, resolver);
            drop(self);
            // It starts from the tip even with `--from`, since that is where the change is judged.
            Working::start_from(&run, None, Some(&earlier), number, || Ok(seat))?
        };
        Ok(Working { ignores_markers, hold, ..working })
    }

    /// Whether the worker has left its files as it found them.
    pub fn is_untouched(&self) -> Result<bool> {
        let carried = self.slot.as_ref().and_then(|it| it.carried.as_ref());
        let found = self.run.repo().tree_of(carried.map_or(&self.work.base, |it| &it.commit))?;
        Ok(found == self.run.repo().tree_of(&self.work.capture)?)
    }

    fn as_earlier(&self, reason: String, resolver: Resolver) -> Earlier {
        let mut work = self.work.clone();
        if let Some(fixed) = &self.change {
            work.capture = fixed.capture.clone();
        }
        // Markers that were left are no side of anything, so the work that they came from counts.
        let earlier = self.slot.as_ref().and_then(|it| it.rebase.clone());
        if let Some(Rebase { base, capture, .. }) =
            earlier.filter(|_| resolver == Resolver::Afresh && !work.unresolved.is_empty())
        {
            work = Work::new(base, capture, ChangeKind::Work);
        }
        if resolver == Resolver::Afresh {
            work.dropped.clear();
        }
        let run = self.run.id().clone();
        let message = self.message.clone();
        Earlier { run, work: Some(work), message, reason, resolver }
    }

    /// Lets the same attempt go on in its slot.
    pub fn resume(self) -> Result<Working> {
        let run = self.run.clone();
        let number = self.number;
        Working::enter(&run, (self.into_slot()?, None), number, None)
    }

    /// Adds what only the worker's side knows: whether changes were required, and which earlier
    /// run a failed change clashes with.
    pub fn explain(&self, stop: Stop) -> Stop {
        match stop {
            Stop::NothingToLand
                if self.run.request.options.require_changes && self.changed_nothing =>
            {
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
        self.number - u32::from(self.has_heard_hold) <= self.run.request.retries()
    }

    fn may_hear_hold(&self) -> bool {
        let run = &self.run;
        !self.has_heard_hold
            && run.agent.is_some()
            && run.request.retries() > 0
            && change::guard(run).is_some()
    }

    fn into_slot(mut self) -> Result<WorkerSlot> {
        self.slot.take().ok_or_else(Error::interrupted)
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
        take_seat: impl FnOnce() -> Result<Option<Lock>>,
    ) -> Result<(Self, Option<Lock>)> {
        let base = stage(run.events(), Stage::Base, || run.base(from))?;
        let brought = earlier.map(|it| it.bring_to(run, &base.commit)).transpose()?;
        let Brought { carried, rebase, remade } = brought.unwrap_or_default();
        let seat = take_seat()?;
        let role = if run.confinement.is_some() { Role::Confined } else { Role::Work };
        let (lease, mut placed) = stage(run.events(), Stage::Lease, || {
            run.slots.lease_for_worker(role, (&base, carried.as_ref()), run.events(), run.cancel())
        })?;
        run.cancel().check()?;
        placed.caches.extend(run.agent.iter().flat_map(|agent| agent.leaves()));
        lease.open_to_worker(&base.commit, carried.as_ref())?;
        let message =
            earlier.filter(|it| it.resolver != Resolver::Afresh).and_then(|it| it.message.clone());
        Ok((Self { lease, base, placed, carried, rebase, remade, message }, seat))
    }
}

/// Waits until the worker may run. The run counts as started once it has its place in line.
fn take_seat(run: &Frozen) -> Result<Option<Lock>> {
    let is_counted = run.request.worker().is_some_and(Worker::takes_a_seat);
    let line = is_counted.then(|| run.slots.pool.join_line(run.id())).transpose()?;
    run.runtime.announce_start(run.id());
    let Some(line) = line.flatten() else { return Ok(None) };
    if let Some(seat) = line.try_seat()? {
        return Ok(Some(seat));
    }
    // Nobody in the queue is to wait for it.
    run.arrival().as_ref().inspect(|it| it.set_working(true));
    stage(run.events(), Stage::Wait, || line.wait_for_seat(run.cancel())).map(Some)
}
