//! Whose turn it is, and which candidate to gate. Each target has one queue, and there is no daemon.
//!
//! The state is a file in the target's lane, and changes only under the lane's lock. Every member
//! applies the same pure function to it (`decide`), and acts when the next move is its own
//! (`place`). A member's ticket is its [`Captured`] change, in a file that the others can read.

mod arrivals;
mod decide;
mod place;
mod watch;

use std::path::PathBuf;

pub(crate) use arrivals::Arrival;
pub(crate) use decide::Member;
use decide::QueueState;
pub(crate) use place::{Actions, Trial};

use crate::candidate::Captured;
use crate::error::Result;
use crate::event::Emit;
use crate::fs::{self, Stored};
use crate::ids::RunId;
use crate::land::{Lane, Turn};

const STATE_VERSION: u32 = 1;
const TICKET_VERSION: u32 = 1;

pub(crate) struct Queue<'a> {
    pub lane: &'a Lane,
    pub events: &'a dyn Emit,
}

/// The state, locked. It is saved only by [`save`](Self::save).
struct Locked<'a> {
    queue: &'a Queue<'a>,
    turn: Turn<'a>,
    state: QueueState,
    saved: Option<QueueState>,
}

impl Queue<'_> {
    fn lock(&self) -> Result<Locked<'_>> {
        self.enter(self.lane.lock(self.events)?)
    }

    /// The state as last saved, without the lock. `None` if it cannot be read; only a holder of the
    /// lock can deal with that.
    pub fn peek(&self) -> Option<QueueState> {
        match fs::read_versioned(&self.state_file(), STATE_VERSION) {
            Ok(Stored::Found(state)) => Some(state),
            _ => None,
        }
    }

    fn post_ticket(&self, change: &Captured) -> Result<()> {
        fs::replace_versioned(&self.ticket_file(&change.run), TICKET_VERSION, change)
    }

    fn ticket(&self, run: &RunId) -> Result<Stored<Captured>> {
        fs::read_versioned(&self.ticket_file(run), TICKET_VERSION)
    }

    fn withdraw_ticket(&self, run: &RunId) -> Result<()> {
        fs::remove_file(&self.ticket_file(run))
    }

    /// Reads the state. It drops the members that have died, and those whose changes landed in a
    /// landing that was cut short.
    fn enter<'q>(&'q self, turn: Turn<'q>) -> Result<Locked<'q>> {
        let saved = match fs::read_versioned::<QueueState>(&self.state_file(), STATE_VERSION)? {
            Stored::Found(state) => Some(state),
            Stored::Missing => None,
            Stored::Unreadable => {
                self.events.warn(format!(
                    "the queue in {} is damaged, so it starts again; waiting runs join the new one and are gated again",
                    self.state_file().display()
                ));
                None
            }
        };
        let mut state = saved.clone().unwrap_or_else(QueueState::fresh);
        let cut_short = std::mem::take(&mut state.landing);
        if cut_short {
            state.void_from(0);
        }
        for Member { run, .. } in saved.iter().flat_map(|saved| &saved.members) {
            if !self.lane.site.is_alive(run) || cut_short && turn.receipt(run).is_some() {
                state.leave(run);
                self.withdraw_ticket(run)?;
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
    fn save(&mut self) -> Result<()> {
        if self.saved.as_ref() != Some(&self.state) {
            fs::replace_versioned(&self.queue.state_file(), STATE_VERSION, &self.state)?;
            self.saved = Some(self.state.clone());
        }
        Ok(())
    }
}
