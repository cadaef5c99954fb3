//! `Captured → Working`: an attempt whose work is saved, and the ways from it to the next.

use std::sync::Arc;
use std::time::SystemTime;

use super::carry::{Earlier, Resolver};
use super::explain::find_clash;
use super::frozen::Frozen;
use super::retry::{Retry, retry_after};
use super::working::{Cause, Course, Standing, WorkerSlot, Working, take_seat};
use super::{change, feedback, fix, waiting};
use crate::candidate::{Captured, Stop};
use crate::error::{Error, Result};
use crate::event::{EventKind, Stage, stage};
use crate::gate::Passed;
use crate::guard;
use crate::history::{ChangeKind, LandingMark, Work};
use crate::path::RepoPath;
use crate::pool::Rebase;

#[must_use]
pub(super) struct Attempt {
    run: Arc<Frozen>,
    course: Course,
    /// What its worker was told, or was to be.
    feedback: Option<String>,
    /// What the worker has made.
    work: Work,
    /// The message that a commit of it would have.
    message: Option<String>,
    /// The change, once the fixers have run.
    change: Option<Captured>,
    changed_nothing: bool,
    /// The landings after this mark were not in its base.
    mark: LandingMark,
    /// The generated files that have to be made again.
    stale: Vec<RepoPath>,
    /// It is `None` once the slot has gone back to the pool.
    slot: Option<WorkerSlot>,
}

impl Attempt {
    pub fn new(
        run: Arc<Frozen>,
        (course, feedback): (Course, Option<String>),
        (work, message, slot): (Work, Option<String>, WorkerSlot),
        changed_nothing: bool,
    ) -> Self {
        Self {
            run,
            course,
            feedback,
            work,
            message,
            change: None,
            changed_nothing,
            mark: slot.base.mark,
            stale: slot.remade.clone(),
            slot: Some(slot),
        }
    }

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
            retry_after(&run, &stop, self.course.ignores_markers)?
        } else {
            None
        };
        let Some(retry) = retry else { return Err(stop) };
        match self.consent(&stop.to_string()) {
            None => return Ok(self.hear_user()?),
            Some(false) => return Err(stop),
            Some(true) => {}
        }
        if let Err(error) = run.budget_left(self.course.cost) {
            if let Stop::GateFailed(failure) = &stop {
                run.recorder.gates_ran(&failure.reports);
            }
            return Err(error.into());
        }
        let reason = stop.to_string().lines().next().unwrap_or_default().to_owned();
        Ok(self.again(Cause::Failure, retry, reason, matches!(stop, Stop::DoesNotMerge(_)))?)
    }

    /// Whether a user at the terminal wants another attempt, for this `reason`. It is `None` if a message has come first.
    fn consent(&self, reason: &str) -> Option<bool> {
        let run = &self.run;
        let Some(talk) = &run.caller.talk else { return Some(true) };
        let ask = || {
            run.recorder.presence.look();
            stage(run.events(), Stage::Ask, || Ok::<_, Error>((talk.reopens)(reason, run.cancel())))
        };
        let (answer, is_recalled) = run.recorder.messages.while_judging(ask);
        answer.ok().filter(|_| !is_recalled)
    }

    /// The attempt in which the agent mends a change that the guard holds, or stands by it. It is `None`
    /// if the change that has `passed` is simply to be held.
    pub fn answer(self, passed: &Passed) -> Result<Option<Working>> {
        let holds = passed.own().holds();
        let may_answer = self.may_hear_hold() && self.run.budget_left(self.course.cost).is_ok();
        let Some(feedback) = feedback::about_guard(holds).filter(|_| may_answer) else {
            return Ok(None);
        };
        match self.consent(
            &holds
                .iter()
                .map(|it| format!("it is held, because {}\n", it.reason))
                .collect::<String>(),
        ) {
            None => return self.hear_user().map(Some),
            Some(false) => return Ok(None),
            Some(true) => {}
        }
        let reason = holds.iter().find_map(|it| guard::reason_in(&it.reason)).unwrap_or_default();
        let cause = Cause::Hold(self.standing()?);
        self.again(cause, Retry { feedback, resolver: Resolver::Worker }, reason.into(), false)
            .map(Some)
    }

    /// The attempt in which the agent gets what the user has said since it ended.
    pub fn hear_user(self) -> Result<Working> {
        let retry = Retry { feedback: String::new(), resolver: Resolver::Worker };
        let cause = Cause::Message(self.standing()?);
        self.again(cause, retry, "you have sent a message".into(), false)
    }

    /// The attempt after a usage limit. Until then, the run has neither a slot nor a seat.
    pub fn after_limit(mut self, until: SystemTime) -> Result<Working> {
        self.release_slot();
        self.run.recorder.messages.open();
        waiting::for_limit(&self.run, until)?;
        let retry = Retry {
            feedback: feedback::about_limit(self.feedback.take()),
            resolver: Resolver::Worker,
        };
        self.again(Cause::Limit, retry, "the usage limit has reset".into(), false)
    }

    fn standing(&self) -> Result<Standing> {
        Ok(Standing {
            files: self.run.repo().tree_of(&self.work.capture)?,
            message: self.message.clone(),
        })
    }

    fn again(
        self,
        cause: Cause,
        Retry { feedback, resolver }: Retry,
        reason: String,
        has_conflicts: bool,
    ) -> Result<Working> {
        let run = self.run.clone();
        let before = &self.course;
        let course = Course {
            attempt: before.attempt + 1,
            retries: before.retries + u32::from(cause == Cause::Failure),
            cost: before.cost,
            ignores_markers: before.ignores_markers || resolver == Resolver::Afresh,
            has_heard_hold: before.has_heard_hold || matches!(cause, Cause::Hold(..)),
            cause,
        };
        run.cancel().check()?;
        if run.agent.is_some() {
            run.recorder.messages.open();
        }
        run.events().emit(EventKind::Retry { attempt: course.attempt, reason });
        // The tip may move during the wait for a seat.
        let seat = take_seat(&run)?;
        let is_on_tip = run.tip(run.cancel())?.tree == run.repo().tree_of(&self.work.base)?;
        if self.slot.is_some() && is_on_tip && resolver != Resolver::Afresh && !has_conflicts {
            let message = self.message.clone().filter(|_| run.agent.is_some());
            let mut slot = self.into_slot()?;
            slot.message = message.or(slot.message);
            return Working::enter(
                &run,
                (slot, seat),
                course,
                Some(feedback).filter(|it| !it.is_empty()),
            );
        }
        let earlier = self.as_earlier(feedback, resolver);
        drop(self);
        // A change that has failed is mended on the tip even with `--from`, since that is where it is judged.
        let has_failed = course.retries > 0 || course.has_heard_hold;
        let from = run.request.options.from.as_deref().filter(|_| !has_failed);
        Working::start_from(&run, from, Some(&earlier), course, || Ok(seat))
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
        let course = self.course.clone();
        Working::enter(&run, (self.into_slot()?, None), course, None)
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

    /// A user at the terminal is asked each time.
    fn has_retries_left(&self) -> bool {
        self.run.is_interactive() || self.course.retries < self.run.request.retries()
    }

    fn may_hear_hold(&self) -> bool {
        let run = &self.run;
        !self.course.has_heard_hold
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
