//! Whose turn it is, and which candidate to gate: one queue for each target, with no daemon.
//!
//! The state is a file in the target's lane, changed only under the lane's lock. Every member
//! applies the same pure function to it, and acts when the next move is its own.

mod decide;
mod watch;

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use decide::{Member, Move, QueueState, ROUNDS, Verdict};

use crate::cancel::CancelToken;
use crate::error::Result;
use crate::event::Emit;
use crate::fs;
use crate::ids::RunId;
use crate::land::{Lane, Turn};

pub(crate) struct Queue<'a> {
    pub lane: &'a Lane,
    pub events: &'a dyn Emit,
}

/// The state, locked. It is saved only by [`save`](Self::save).
pub(crate) struct Locked<'a> {
    queue: &'a Queue<'a>,
    pub turn: Turn<'a>,
    pub state: QueueState,
    saved: QueueState,
}

impl Queue<'_> {
    pub fn lock(&self) -> Result<Locked<'_>> {
        self.enter(self.lane.lock(self.events)?)
    }

    /// The state as last saved, without the lock.
    pub fn peek(&self) -> QueueState {
        fs::read_json(&self.state_file()).unwrap_or_default()
    }

    /// Waits until `run` may have something to do.
    pub fn wait(&self, run: &RunId, cancel: &CancelToken) {
        let mut seen = None;
        while !cancel.is_cancelled() {
            let stamp = fs::Stat::of(&self.state_file()).map(|stat| stat.stamp);
            if stamp.is_none() || stamp != seen {
                let now = fs::Time::now();
                let state = self.peek();
                let Some(index) = state.position(run) else { return };
                let mine = match state.next() {
                    Some(Move::Test(actor) | Move::Land(actor)) => actor == index,
                    Some(Move::Fail) => index == 0,
                    None => false,
                };
                if mine || state.members[index].rounds >= ROUNDS {
                    return;
                }
                seen = stamp.filter(|stamp| stamp.is_settled(now));
            }
            std::thread::sleep(Duration::from_millis(8));
        }
    }

    /// Leaves what other members need to know of `run` where they find it.
    pub fn post(&self, run: &RunId, ticket: &impl Serialize) -> Result<()> {
        fs::replace_json(&self.ticket_file(run), ticket)
    }

    pub fn ticket<T: DeserializeOwned>(&self, run: &RunId) -> Option<T> {
        fs::read_json(&self.ticket_file(run))
    }

    pub fn withdraw(&self, run: &RunId) -> Result<()> {
        fs::remove_file(&self.ticket_file(run))
    }

    /// Drops the dead, and those whom a dead member's landing took with it.
    fn enter<'q>(&'q self, turn: Turn<'q>) -> Result<Locked<'q>> {
        let (site, saved) = (&self.lane.site, self.peek());
        let mut state = saved.clone();
        let cut_short = std::mem::take(&mut state.landing);
        if cut_short {
            state.void_from(0);
        }
        for Member { run, .. } in &saved.members {
            if !site.is_alive(run) || cut_short && site.history.landing(run)?.is_some() {
                state.leave(run);
                self.withdraw(run)?;
            }
        }
        Ok(Locked { queue: self, turn, state, saved })
    }

    fn state_file(&self) -> PathBuf {
        self.lane.dir.join("queue.json")
    }

    fn ticket_file(&self, run: &RunId) -> PathBuf {
        self.lane.dir.join(format!("ticket-{run}.json"))
    }
}

impl Locked<'_> {
    pub fn save(&mut self) -> Result<()> {
        if self.state != self.saved {
            fs::replace_json(&self.queue.state_file(), &self.state)?;
            self.saved = self.state.clone();
        }
        Ok(())
    }
}
