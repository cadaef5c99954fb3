//! Doing a small chore at intervals, for as long as some work lasts.

use std::time::{Duration, Instant};

use crate::cancel::CancelToken;

/// A run may be silent for hours, beside a hundred others. It then looks for news this often.
const SLOWEST: Duration = Duration::from_secs(1);

/// Intervals that grow with the time that has been waited, so that a short wait ends promptly and a
/// long one costs little.
pub(crate) struct Pace {
    quickest: Duration,
    since: Instant,
}

impl Pace {
    pub fn new(quickest: Duration) -> Self {
        Self { quickest, since: Instant::now() }
    }

    pub fn interval(&self) -> Duration {
        (self.since.elapsed() / 4).clamp(self.quickest, SLOWEST)
    }

    /// Begins again with the shortest interval.
    pub fn hurry(&mut self) {
        self.since = Instant::now();
    }
}

/// Returns when the `work` has ended, and a `chore` that had begun by then has too.
pub(crate) fn meanwhile<T>(
    period: Duration,
    mut chore: impl FnMut() + Send,
    work: impl FnOnce() -> T,
) -> T {
    let evenly = |ended: &CancelToken| {
        while ended.pause(period).is_ok() {
            chore();
        }
    };
    until_done(evenly, work)
}

/// Runs `companion` in a thread of its own, with a token that is cancelled when the `work` has ended.
pub(crate) fn until_done<T>(
    companion: impl FnOnce(&CancelToken) + Send,
    work: impl FnOnce() -> T,
) -> T {
    let ended = CancelToken::new();
    std::thread::scope(|scope| {
        let _even_after_a_panic = CancelOnDrop(ended.clone());
        scope.spawn(|| companion(&ended));
        work()
    })
}

struct CancelOnDrop(CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
