//! Doing a small chore at intervals, for as long as some work lasts.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// Returns when the `work` has ended, and a `chore` that had begun by then has too.
pub(crate) fn meanwhile<T>(
    period: Duration,
    mut chore: impl FnMut() + Send,
    work: impl FnOnce() -> T,
) -> T {
    std::thread::scope(|scope| {
        let (_is_working, news) = channel::<()>();
        scope.spawn(move || {
            while news.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                chore();
            }
        });
        work()
    })
}
