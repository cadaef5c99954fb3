//! A run's time in the queue: it waits, and tests, lands or fails when the move is its own.

use std::sync::PoisonError;

use super::Run;
use super::ticket::{Change, Ticket};
use super::trial::{Judged, Misfit};
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::gate;
use crate::land::Stale;
use crate::queue::{Locked, Member, Move, Queue, ROUNDS};
use crate::report::{GateReport, Land, Outcome};

struct Membership<'a> {
    run: &'a Run,
    queue: &'a Queue<'a>,
    ticket: Ticket,
    member: Member,
    /// This run's latest trial.
    judged: Option<Judged>,
    /// Why its last pass went stale.
    stale: Option<Stale>,
}

impl Run {
    /// Stages 6 to 9.
    pub(super) fn submit(&self, change: &Change) -> Result<Outcome> {
        let race = self.step.membership.as_ref().and_then(|it| it.race.as_ref());
        if self.land == Land::None || race.is_some() {
            let Some(reports) = self.judge_alone(change)? else { return Ok(Outcome::Unchanged) };
            self.accept(reports)?;
        }
        // Rivals are gated side by side, but only one at a time may go on to land.
        let _turn = race.map(|race| race.turn.lock().unwrap_or_else(PoisonError::into_inner));
        let outcome = if self.land == Land::None {
            self.cancel().check().map(|()| Outcome::Held)
        } else {
            self.queue_up(change)
        }?;
        race.inspect(|race| race.over.cancel());
        Ok(outcome)
    }

    /// Notes the gates' reports, and fails if one of them blocks.
    pub(super) fn accept(&self, reports: Vec<GateReport>) -> Result<()> {
        let failure = gate::failure(&reports);
        self.record().report.gates = reports;
        failure.map_or(Ok(()), Err)
    }

    fn queue_up(&self, change: &Change) -> Result<Outcome> {
        let queue = Queue { lane: &self.lane, events: self };
        let (ticket, member) = (self.ticket(change), self.member(change));
        let mut membership =
            Membership { run: self, queue: &queue, ticket, member, judged: None, stale: None };
        let result = queue.attend(&self.id, || membership.take_part());
        // Even a run that is giving up may have been landed by another meanwhile.
        let left = queue.lock().and_then(|mut locked| {
            locked.state.leave(&self.id);
            locked.save()?;
            queue.withdraw(&self.id)
        });
        let Some(landing) = self.engine.site.history.landing(&self.id)? else {
            return result.and_then(|outcome| left.map(|()| outcome));
        };
        if !membership.judged.is_some_and(|judged| {
            judged.own_reports().iter().map(|it| &it.log).eq(landing.gates.iter().map(|it| &it.log))
        }) {
            landing
                .gates
                .iter()
                .for_each(|gate| self.emit(EventKind::GateFinished { gate: gate.clone() }));
        }
        landing.describe(&mut self.record().report);
        Ok(Outcome::Landed)
    }
}

impl Membership<'_> {
    fn take_part(&mut self) -> Result<Outcome> {
        let (run, queue) = (self.run, self.queue);
        loop {
            let mut locked = queue.lock()?;
            if run.engine.site.history.landing(&run.id)?.is_some() {
                return Ok(Outcome::Landed);
            }
            run.cancel().check()?;
            let index = match locked.state.position(&run.id) {
                Some(index) => index,
                None => {
                    queue.post(&run.id, &self.ticket)?;
                    locked.state.members.push(self.member.clone());
                    locked.state.members.len() - 1
                }
            };
            self.member.rounds = locked.state.members[index].rounds;
            if self.member.rounds >= ROUNDS {
                return Err(self.moving_target());
            }
            match locked.state.next() {
                Some(Move::Test(actor)) if actor == index => {
                    if let Some(outcome) = self.test(locked, index)? {
                        return Ok(outcome);
                    }
                }
                Some(Move::Land(actor)) if actor == index => self.land(locked, index)?,
                Some(Move::Fail) if index == 0 => {
                    run.accept(self.judged.as_ref().map(Judged::own_reports).unwrap_or_default())?;
                    locked.state.void_from(0);
                    locked.save()?;
                }
                _ => {
                    locked.save()?;
                    drop(locked);
                    stage(run, Stage::Queue, || {
                        queue.wait(&run.id, run.cancel());
                        Ok::<_, Error>(())
                    })?;
                }
            }
        }
    }

    /// Returns an outcome if the trial shows that there is nothing to land.
    fn test(&mut self, mut locked: Locked<'_>, index: usize) -> Result<Option<Outcome>> {
        let (run, queue) = (self.run, self.queue);
        let mut tickets = Vec::new();
        let ahead: Vec<_> = locked.state.members[..index].iter().map(|it| it.run.clone()).collect();
        for run in &ahead {
            let Some(ticket) = queue.ticket(run) else {
                locked.state.leave(run);
                return locked.save().map(|()| None);
            };
            tickets.push(ticket);
        }
        tickets.push(self.ticket.clone());
        let (first, serial) = (locked.state.vouches_from(index), locked.state.start_trial(index));
        locked.save()?;
        let tip = locked
            .turn
            .tip_for(&run.target, &self.ticket.change.differences(&run.engine.site.repo)?)?;
        drop(locked);

        let candidate = match run.candidate(tip, tickets) {
            Ok(candidate) => candidate,
            Err((_, Misfit::Redundant)) if index == 0 => return Ok(Some(Outcome::Unchanged)),
            Err((_, Misfit::Error(error))) if index == 0 => return Err(error),
            // Whether it really does not fit shows only once those ahead of it have landed or left.
            Err((misfit, _)) => {
                let mut locked = queue.lock()?;
                locked.state.single_out(&misfit);
                locked.state.trial_position(serial).inspect(|index| locked.state.void_from(*index));
                return locked.save().map(|()| None);
            }
        };
        let cancel = run.cancel().child();
        let judged =
            match queue.while_standing(serial, &cancel, || run.judge(candidate, first, &cancel)) {
                Err(Error::Interrupted { .. }) => None,
                judged => Some(judged?),
            };
        let mut locked = queue.lock()?;
        match &judged {
            Some(judged) => locked.state.conclude(serial, judged.verdict()),
            None => {
                _ = locked
                    .state
                    .trial_position(serial)
                    .inspect(|index| locked.state.void_from(*index))
            }
        }
        self.judged = judged;
        locked.save().map(|()| None)
    }

    fn land(&mut self, mut locked: Locked<'_>, index: usize) -> Result<()> {
        let Some(judged) = &self.judged else {
            locked.state.void_from(index);
            return locked.save();
        };
        let last_round =
            locked.state.members[..=index].iter().any(|member| member.rounds + 1 >= ROUNDS);
        locked.state.landing = true;
        locked.save()?;
        self.run.record().report.gates = judged.own_reports();
        match self.run.land(&locked.turn, judged, index + 1, last_round) {
            Ok(Ok(())) => locked.state.landed(index),
            Ok(Err(stale)) => {
                let struck = judged.struck_by(&stale);
                let prefix = locked.state.members[..=index].iter_mut();
                prefix
                    .filter(|member| struck.contains(&member.run))
                    .for_each(|member| member.rounds += 1);
                locked.state.void_from(0);
                self.stale = Some(stale);
            }
            // The flag stays set, so that the next to lock sorts out what became of the landing.
            Err(error) if index == 0 || locked.turn.is_mid_landing() => return Err(error),
            // Each tries by itself, and so gets its own answer.
            Err(_) => {
                let prefix: Vec<_> = locked.state.members[..=index]
                    .iter()
                    .map(|member| member.run.clone())
                    .collect();
                prefix.iter().for_each(|run| locked.state.single_out(run));
            }
        }
        locked.state.landing = false;
        locked.save()
    }

    fn moving_target(&self) -> Error {
        let reason = |what: &str| format!("{what} while the gates ran, {ROUNDS} times in a row");
        match &self.stale {
            Some(Stale::Edited(paths)) => Error::conflict(reason("these files were edited"), paths),
            Some(Stale::HeadMoved) => Error::conflict(reason("the branch moved"), []),
            None => Error::conflict(reason("the checkout changed"), []),
        }
    }
}
