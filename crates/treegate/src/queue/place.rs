//! One run's time in the queue. It waits, and it tests, lands or fails when the move is its own.

use super::decide::{Move, ROUNDS, Verdict};
use super::{Arrival, Locked, Member, Queue};
use crate::cancel::CancelToken;
use crate::candidate::{Captured, Stop, Stopped, Tip};
use crate::error::{Error, Result};
use crate::event::{EventKind, Stage, stage};
use crate::fs::Stored;
use crate::gate::Passed;
use crate::history::Target;
use crate::land::{Landed, NotLanded, Stale, Turn};
use crate::report::GateReport;

/// The changes to merge onto a tip, vet and gate. The last is the run's own.
pub(crate) struct Trial {
    pub tip: Tip,
    pub changes: Vec<Captured>,
    /// How many of the last changes are to have their gates run. The others will have landed first.
    pub judged: usize,
    /// It is cancelled when the result is no longer wanted.
    pub cancel: CancelToken,
}

/// What a run does when the queue gives it the move.
pub(crate) struct Actions<'a> {
    pub test: &'a dyn Fn(Trial) -> Result<Passed, Stopped>,
    /// The flag says that this is the last round before a moving target makes it a conflict.
    pub land: &'a dyn Fn(&Turn<'_>, Passed, bool) -> Result<Landed, NotLanded>,
}

struct Place<'a> {
    queue: &'a Queue<'a>,
    member: Member,
    change: &'a Captured,
    target: &'a Target,
    cancel: &'a CancelToken,
    actions: Actions<'a>,
    /// The serial number and the result of this run's latest trial.
    tested: Option<(u64, Result<Passed, Stop>)>,
    /// Why its last pass went stale.
    stale: Option<Stale>,
    /// Its notice that it is on its way, until it has joined.
    arrival: Option<Arrival>,
    /// Whether it has yet to wait for the runs that are about to join.
    may_linger: bool,
}

impl Queue<'_> {
    /// Stays in the queue until the change has landed or cannot.
    pub fn take_part(
        &self,
        (member, arrival): (Member, Option<Arrival>),
        (change, target): (&Captured, &Target),
        cancel: &CancelToken,
        actions: Actions<'_>,
    ) -> Result<Landed, Stop> {
        let tested = None;
        let stale = None;
        let may_linger = arrival.is_some();
        let mut place = Place {
            queue: self,
            member,
            change,
            target,
            cancel,
            actions,
            tested,
            stale,
            arrival,
            may_linger,
        };
        let result = self.attend(&change.run, || place.follow_moves());
        // Even a run that is giving up may have been landed by another meanwhile.
        result.or_else(|stop| place.leave().ok().flatten().ok_or(stop))
    }
}

impl Place<'_> {
    fn follow_moves(&mut self) -> Result<Landed, Stop> {
        let queue = self.queue;
        let run = &self.change.run;
        loop {
            let mut locked = queue.lock()?;
            if let Some(landed) = self.take_receipt(&mut locked) {
                return Ok(landed);
            }
            self.cancel.check()?;
            let index = self.join(&mut locked)?;
            if let Some(_arrival) = self.arrival.take() {
                locked.save()?;
            }
            match locked.state.next() {
                _ if self.member.rounds >= ROUNDS => return Err(self.moving_target()),
                Some(Move::Test(actor)) if actor == index && self.should_linger(&locked) => {
                    locked.save()?;
                    drop(locked);
                    self.may_linger = false;
                    stage(queue.events, Stage::Queue, || queue.linger(run, self.cancel))?;
                }
                Some(Move::Test(actor)) if actor == index => self.test(locked, index)?,
                Some(Move::Land(actor)) if actor == index => {
                    if let Some(landed) = self.land(locked, index)? {
                        return Ok(landed);
                    }
                }
                Some(Move::Fail) if index == 0 => {
                    if let Some(Err(failure)) = self.take_result(&locked, 0) {
                        return Err(failure);
                    }
                    locked.state.void_from(0);
                    locked.save()?;
                }
                _ => {
                    locked.save()?;
                    drop(locked);
                    stage(queue.events, Stage::Queue, || queue.wait(run, self.cancel))?;
                }
            }
        }
    }

    fn should_linger(&self, locked: &Locked<'_>) -> bool {
        self.may_linger && self.queue.expects_more(&locked.state)
    }

    /// Returns the run's position. A run that was dropped while it was suspended joins at the back.
    fn join(&mut self, locked: &mut Locked<'_>) -> Result<usize> {
        if let Some(index) = locked.state.position(&self.change.run) {
            self.member.rounds = locked.state.members[index].rounds;
            return Ok(index);
        }
        self.queue.post_ticket(self.change)?;
        locked.state.members.push(self.member.clone());
        Ok(locked.state.members.len() - 1)
    }

    /// Fails if the trial shows that the run's change cannot land, whatever the others do.
    fn test(&mut self, mut locked: Locked<'_>, index: usize) -> Result<(), Stop> {
        let Some(changes) = self.changes_up_to(&mut locked, index)? else {
            return Ok(locked.save()?);
        };
        let judged = index + 1 - locked.state.vouches_from(index);
        let serial = locked.state.start_trial(index);
        locked.save()?;
        let differences = self.change.differences(&self.queue.lane.site.repo)?;
        let tip = locked.turn.tip_to_judge(self.target, &differences)?;
        drop(locked);

        let cancel = self.cancel.child();
        let trial = Trial { tip, changes, judged, cancel: cancel.clone() };
        let result = self.queue.while_standing(serial, &cancel, || (self.actions.test)(trial));
        let (verdict, result) = match result {
            Ok(passed) if passed.changes().len() == judged => (Verdict::Passed, Ok(passed)),
            Ok(passed) => (Verdict::OthersFailed, Ok(passed)),
            Err(Stopped { stop: stop @ Stop::GateFailed(_), .. }) => (Verdict::Failed, Err(stop)),
            // With a cluster that is down, it is of no use for each to find that out in turn.
            Err(Stopped { stop, .. })
                if (index == 0 || stop.is_outage()) && !cancel.is_cancelled() =>
            {
                return Err(stop);
            }
            Err(stopped) => {
                let mut locked = self.queue.lock()?;
                // Whether it really stops there shows only once those ahead have landed or left.
                if !cancel.is_cancelled() {
                    locked.state.single_out(&stopped.run);
                }
                locked.state.void_trial(serial);
                return Ok(locked.save()?);
            }
        };
        self.tested = Some((serial, result));
        let mut locked = self.queue.lock()?;
        locked.state.conclude(serial, verdict);
        Ok(locked.save()?)
    }

    /// The changes from the front of the queue up to the run's own. If a ticket cannot be read, it
    /// changes the queue so that nobody needs that one, and returns `None`.
    fn changes_up_to(
        &self,
        locked: &mut Locked<'_>,
        index: usize,
    ) -> Result<Option<Vec<Captured>>> {
        let mut changes = Vec::new();
        for ahead in 0..index {
            let run = locked.state.members[ahead].run.clone();
            match self.queue.ticket(&run)? {
                Stored::Found(change) => changes.push(change),
                Stored::Unreadable => locked.state.single_out(&run),
                Stored::Missing => locked.state.leave(&run),
            }
            if changes.len() == ahead {
                return Ok(None);
            }
        }
        changes.push(self.change.clone());
        Ok(Some(changes))
    }

    /// Lands the changes from the front of the queue up to the run's own.
    fn land(&mut self, mut locked: Locked<'_>, index: usize) -> Result<Option<Landed>> {
        let passed = self.take_result(&locked, index).and_then(|it| it.ok()?.last(index + 1));
        let Some(passed) = passed else {
            locked.state.void_from(index);
            return locked.save().map(|()| None);
        };
        let batch: Vec<_> = locked.state.members[..=index].to_vec();
        let is_last_round = batch.iter().any(|member| member.rounds + 1 >= ROUNDS);
        // If this process dies now, the flag makes the next one sort out what became of the landing.
        locked.state.landing = true;
        locked.save()?;
        match (self.actions.land)(&locked.turn, passed, is_last_round) {
            Ok(landed) => {
                locked.state.landed(index);
                locked.state.landing = false;
                // The change has landed, whatever becomes of the queue's files.
                let _ = locked.save().and_then(|()| self.queue.withdraw_ticket(&self.change.run));
                return Ok(Some(landed));
            }
            Err(NotLanded::Stale { reason, runs }) => {
                locked.state.another_round(&runs);
                self.stale = Some(reason);
            }
            Err(NotLanded::Error(error)) if index == 0 || locked.turn.is_mid_landing() => {
                return Err(*error);
            }
            // Each tries by itself, and so gets its own answer.
            Err(NotLanded::Error(_)) => {
                batch.iter().for_each(|it| locked.state.single_out(&it.run))
            }
        }
        locked.state.landing = false;
        locked.save().map(|()| None)
    }

    /// The result of the trial that the queue has on record for this run.
    fn take_result(&mut self, locked: &Locked<'_>, index: usize) -> Option<Result<Passed, Stop>> {
        let (serial, result) = self.tested.take()?;
        (locked.state.trial_position(serial) == Some(index)).then_some(result)
    }

    /// If another process has landed the change, this tells of the gates that it passed there.
    fn take_receipt(&self, locked: &mut Locked<'_>) -> Option<Landed> {
        let run = &self.change.run;
        let events = self.queue.events;
        let landed = locked.turn.receipt(run)?;
        let told = self.tested.as_ref().and_then(|(_, result)| result.as_ref().ok());
        let is_told = |gate: &&GateReport| {
            told.is_some_and(|passed| passed.own().reports().iter().any(|it| it.name == gate.name))
        };
        for gate in landed.landing().gates.iter().filter(|gate| !is_told(gate)) {
            events.emit(EventKind::GateFinished { gate: gate.clone() });
        }
        locked.state.leave(run);
        let _ = locked.save().and_then(|()| self.queue.withdraw_ticket(run));
        Some(landed)
    }

    /// Leaves the queue, unless the change turns out to have landed.
    fn leave(&self) -> Result<Option<Landed>> {
        let queue = self.queue;
        let run = &self.change.run;
        // A landing cannot be called off, so a run that is part of one waits to see how it ends.
        let is_landing = queue.peek().is_some_and(|state| state.is_landing(run));
        let cancel = if is_landing { &CancelToken::new() } else { self.cancel };
        let mut locked = queue.enter(queue.lane.lock_unless(cancel, queue.events)?)?;
        if let Some(landed) = self.take_receipt(&mut locked) {
            return Ok(Some(landed));
        }
        locked.state.leave(run);
        locked.save().and_then(|()| queue.withdraw_ticket(run)).map(|()| None)
    }

    fn moving_target(&self) -> Stop {
        let reason = |what: &str| format!("{what} while the gates ran, {ROUNDS} times in a row");
        Stop::DoesNotMerge(Box::new(match &self.stale {
            Some(Stale::Edited(paths)) => Error::conflict(reason("these files were edited"), paths),
            Some(Stale::HeadMoved) => Error::conflict(reason("the branch moved"), []),
            None => Error::conflict(reason("the checkout changed"), []),
        }))
    }
}
