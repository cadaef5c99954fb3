//! Runs of which at most one lands: the variants of a race, or the attempts of `--best-of`.
//!
//! Each is gated alone. One that has passed waits for the lead, and then lands like any other run.
//! If that fails, the next gets the lead.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::cancel::CancelToken;
use crate::error::Result;
use crate::report::{Outcome, Pick};

const PERIOD: Duration = Duration::from_millis(50);

pub(super) struct Contest {
    pick: Pick,
    /// How the run that has the lead must end in order to win.
    goal: Outcome,
    /// It is cancelled once a run has won.
    pub over: CancelToken,
    standing: Mutex<Standing>,
    has_changed: Condvar,
}

#[derive(Default)]
struct Standing {
    entered: usize,
    /// How many have not ended.
    left: usize,
    /// Those that have passed, each with its size and its number.
    waiting: BTreeSet<(u64, usize)>,
    /// The number of the run that has the right to land.
    lead: Option<usize>,
    /// The number of the run that has won.
    winner: Option<usize>,
}

/// One run's part. Dropping it tells the others that they need not wait for this one.
pub(super) struct Entry {
    contest: Arc<Contest>,
    number: usize,
}

impl Contest {
    pub fn new(pick: Pick, goal: Outcome, cancel: &CancelToken) -> Arc<Self> {
        Arc::new(Self {
            pick,
            goal,
            over: cancel.child(),
            standing: Mutex::default(),
            has_changed: Condvar::new(),
        })
    }

    /// To pick the smallest, all have to enter before any begins.
    pub fn enter(self: &Arc<Self>) -> Entry {
        let mut standing = self.standing();
        standing.entered += 1;
        standing.left += 1;
        Entry { contest: self.clone(), number: standing.entered }
    }

    /// The winner's place in the order of entry, from 0.
    pub fn winner(&self) -> Option<usize> {
        self.standing().winner.map(|number| number - 1)
    }

    fn standing(&self) -> MutexGuard<'_, Standing> {
        self.has_changed.notify_all();
        self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    /// For a run that has passed with a change of this `size`. It returns false if the run is to be held.
    pub fn await_lead(&self, size: u64, cancel: &CancelToken) -> Result<bool> {
        let contest = &*self.contest;
        let own = (size, self.number);
        let mut standing = contest.standing();
        standing.waiting.insert(own);
        let leads = loop {
            let Standing { left, waiting, lead, winner, .. } = &*standing;
            let is_best = contest.pick == Pick::First
                || waiting.len() == *left && waiting.first() == Some(&own);
            if winner.is_some() || contest.pick == Pick::None {
                break Ok(false);
            } else if cancel.is_cancelled() || lead.map_or(is_best, |lead| lead == self.number) {
                break cancel.check().map(|()| true);
            }
            let waited = contest.has_changed.wait_timeout(standing, PERIOD);
            standing = waited.unwrap_or_else(PoisonError::into_inner).0;
        };
        standing.waiting.remove(&own);
        if matches!(leads, Ok(true)) {
            standing.lead = Some(self.number);
        }
        leads
    }

    /// For when the run tries again, or has ended with an `outcome`.
    pub fn give_up_lead(&self, outcome: Option<Outcome>) {
        let mut standing = self.contest.standing();
        let lead = standing.lead.take_if(|lead| *lead == self.number);
        if lead.is_some() && outcome == Some(self.contest.goal) {
            standing.winner = lead;
            self.contest.over.cancel();
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.give_up_lead(None);
        self.contest.standing().left -= 1;
    }
}
