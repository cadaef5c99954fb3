//! What a member does while it waits: it shows that it is alive, and drops those who are not.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::Queue;
use super::decide::{Member, Move, ROUNDS};
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{Stamp, Stat, Time};
use crate::ids::RunId;
use crate::periodic::meanwhile;

const BEAT: Duration = Duration::from_millis(250);
/// In a longer queue, members look less often and at fewer others. Otherwise their looking would
/// cost as much as the square of their number.
const SHORT: usize = 16;

impl Queue<'_> {
    /// Waits until `run` may have something to do.
    pub(super) fn wait(&self, run: &RunId, cancel: &CancelToken) -> Result<()> {
        let mut seen = None;
        let mut length = 0;
        while !cancel.is_cancelled() {
            let stamp = Stat::of(&self.state_file()).map(|stat| stat.stamp);
            if stamp.is_none() || stamp != seen {
                let now = Time::now();
                let state = self.peek().unwrap_or_default();
                let Some(index) = state.position(run) else { break };
                let is_own_move = match state.next() {
                    Some(Move::Test(actor) | Move::Land(actor)) => actor == index,
                    Some(Move::Fail) => index == 0,
                    None => false,
                };
                if is_own_move || state.members[index].rounds >= ROUNDS {
                    break;
                }
                (seen, length) = (stamp.filter(|stamp| stamp.is_settled(now)), state.members.len());
            }
            std::thread::sleep(Duration::from_millis(if length > SHORT {
                length as u64
            } else {
                8
            }));
        }
        Ok(())
    }

    /// Runs `work` as the member `run`.
    pub(super) fn attend<T>(&self, run: &RunId, work: impl FnOnce() -> T) -> T {
        let mut silences = HashMap::new();
        meanwhile(BEAT, || _ = self.beat(run, &mut silences), work)
    }

    /// Runs `work`, and cancels `cancel` if the trial becomes void meanwhile.
    pub(super) fn while_standing<T>(
        &self,
        serial: u64,
        cancel: &CancelToken,
        work: impl FnOnce() -> T,
    ) -> T {
        let check = || {
            if self.position_of_trial(serial).is_none() {
                cancel.cancel();
            }
        };
        meanwhile(Duration::from_millis(30), check, work)
    }

    fn position_of_trial(&self, serial: u64) -> Option<usize> {
        self.peek()?.trial_position(serial)
    }

    /// Touches the run's ticket, and drops the members whose tickets have not been touched for too
    /// long. That time is counted in this member's own beats, so a machine that sleeps drops nobody.
    fn beat(
        &self,
        run: &RunId,
        silences: &mut HashMap<RunId, (Option<Stamp>, Duration)>,
    ) -> Result<()> {
        if let Ok(ticket) = std::fs::File::open(self.ticket_file(run)) {
            let _ = ticket.set_modified(SystemTime::now());
        }
        self.lane.announce_holder(false, self.events);
        let mut gone = Vec::new();
        let state = self.peek().unwrap_or_default();
        let is_short = state.members.len() <= SHORT;
        let next = state.next();
        let holds_others_up = |(index, member): &(usize, Member)| {
            member.trial.is_some()
                || *index == 0
                || matches!(next, Some(Move::Test(actor)) if actor == *index)
        };
        let watched =
            state.members.into_iter().enumerate().filter(|it| is_short || holds_others_up(it));
        for (_, member) in watched.filter(|(_, member)| member.run != *run) {
            let stamp = Stat::of(&self.ticket_file(&member.run)).map(|stat| stat.stamp);
            let silence = silences.entry(member.run.clone()).or_default();
            *silence = (stamp, if silence.0 == stamp { silence.1 + BEAT } else { Duration::ZERO });
            if silence.1 >= Duration::from_millis(member.patience_ms)
                || !self.lane.site.is_alive(&member.run)
            {
                gone.push(member.run);
            }
        }
        if !gone.is_empty()
            && let Some(turn) = self.lane.try_lock(self.events)?
        {
            let mut locked = self.enter(turn)?;
            gone.iter().for_each(|run| locked.state.leave(run));
            locked.save()?;
        }
        Ok(())
    }
}
