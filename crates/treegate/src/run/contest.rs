//! Runs of which at most one lands: the variants of a race, or the attempts of `--best-of`.
//!
//! Each is gated alone. One that has passed waits for its turn, and then lands like any other run.
//! If that fails, the next has its turn.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::cancel::CancelToken;
use crate::error::Result;
use crate::report::Pick;

const PERIOD: Duration = Duration::from_millis(50);

pub(crate) struct Contest {
    pick: Pick,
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
    is_landing: bool,
    /// The number of the run that has won.
    winner: Option<usize>,
}

/// One run's part. Dropping it tells the others that they need not wait for this one.
pub(crate) struct Entry {
    contest: Arc<Contest>,
    number: usize,
}

/// The right to land.
pub(super) struct Lead<'a>(&'a Contest, usize);

impl Contest {
    pub fn new(pick: Pick, cancel: &CancelToken) -> Arc<Self> {
        let (standing, has_changed) = Default::default();
        Arc::new(Self { pick, over: cancel.child(), standing, has_changed })
    }

    /// To pick the smallest, all have to enter before any begins.
    pub fn enter(self: &Arc<Self>) -> Entry {
        let mut standing = self.standing();
        (standing.entered, standing.left) = (standing.entered + 1, standing.left + 1);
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
    /// For a run that has passed with a change of this `size`. It is `None` if the run is to be held.
    pub(super) fn await_turn(&self, size: u64, cancel: &CancelToken) -> Result<Option<Lead<'_>>> {
        let (contest, own) = (&*self.contest, (size, self.number));
        let mut standing = contest.standing();
        standing.waiting.insert(own);
        let leads = loop {
            let Standing { left, waiting, is_landing, winner, .. } = &*standing;
            let is_best = contest.pick == Pick::First
                || waiting.len() == *left && waiting.first() == Some(&own);
            if winner.is_some() || contest.pick == Pick::None {
                break Ok(false);
            } else if cancel.is_cancelled() || is_best && !is_landing {
                break cancel.check().map(|()| true);
            }
            standing = contest
                .has_changed
                .wait_timeout(standing, PERIOD)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        };
        standing.waiting.remove(&own);
        standing.is_landing |= matches!(leads, Ok(true));
        Ok(leads?.then(|| Lead(contest, self.number)))
    }
}

impl Lead<'_> {
    pub fn win(self) {
        self.0.standing().winner = Some(self.1);
        self.0.over.cancel();
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        self.0.standing().is_landing = false;
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.contest.standing().left -= 1;
    }
}
