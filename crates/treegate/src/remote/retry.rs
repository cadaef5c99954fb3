//! Which failures of a call may pass, and how long to wait before it is made again.

use std::error::Error as _;
use std::time::{Duration, Instant};

use tonic::{Code, Status};
use tonic_types::StatusExt;

/// How long a cluster may take over a small call.
pub(super) const ANSWER: Duration = Duration::from_secs(20);

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// The slowest line, in bytes a second, that a large message is given time for.
const SLOWEST: u64 = 10_000;

/// Whether the same call may succeed later. A status with a source is not the cluster's own: it
/// tells of a connection that has failed.
pub(super) fn may_pass(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Aborted | Code::ResourceExhausted)
        || status.source().is_some()
        || web_status(status)
            .is_some_and(|it| ["429", "502", "503", "504"].iter().any(|code| it.starts_with(code)))
}

/// The HTTP status, if the answer was a web page. A proxy sends one while the cluster behind it is down.
/// Tonic tells of that only in its message.
pub(super) fn web_status(status: &Status) -> Option<&str> {
    Some(status.message().split_once("while receiving response with status: ")?.1)
}

/// Fails a call that takes too long for the `bytes` that it moves.
pub(super) async fn in_time<T>(
    bytes: u64,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let limit = ANSWER + Duration::from_secs(bytes / SLOWEST);
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(silence(limit)))
}

pub(super) fn silence(length: Duration) -> Status {
    Status::unavailable(format!("no answer in {}", humantime::format_duration(length)))
}

/// The pauses between the tries of one call. Each is about twice as long as the last.
pub(super) struct Backoff {
    patience: Duration,
    next: Duration,
    tried_at: Instant,
    failing_since: Option<Instant>,
}

impl Backoff {
    /// It gives up once the call has been failing for as long as its `patience`.
    pub fn new(patience: Duration) -> Self {
        Self { patience, next: FIRST_PAUSE, tried_at: Instant::now(), failing_since: None }
    }

    /// The call has got somewhere, so the failures so far no longer count against it.
    pub fn note_progress(&mut self) {
        (self.tried_at, self.failing_since) = (Instant::now(), None);
    }

    /// Waits for the next try. Returns `false` if there is to be none.
    pub async fn pause(&mut self, status: &Status) -> bool {
        // A try that got no answer has been failing for as long as it was waited for.
        let waited = self.tried_at.elapsed().min(ANSWER);
        let since = *self.failing_since.get_or_insert(Instant::now() - waited);
        let asked_for = status.get_details_retry_info().and_then(|it| it.retry_delay);
        // Runs that have failed together must not all come back together.
        let pause = asked_for.unwrap_or(self.next.mul_f64(0.5 + fastrand::f64() / 2.0));
        if since.elapsed().saturating_add(pause) > self.patience {
            return false;
        }
        tokio::time::sleep(pause).await;
        self.next = LONGEST_PAUSE.min(self.next * 2);
        true
    }
}

#[cfg(test)]
mod tests {
    use tonic_types::ErrorDetails;

    use super::*;

    #[test]
    fn only_busy_and_unreachable_clusters_are_asked_again() {
        let codes = (1..=16).map(Code::from_i32).filter(|code| may_pass(&Status::new(*code, "")));
        assert_eq!(
            codes.collect::<Vec<_>>(),
            [Code::ResourceExhausted, Code::Aborted, Code::Unavailable]
        );
        let broken = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
        assert!(may_pass(&Status::from_error(broken.into())));
    }

    #[test]
    fn the_clusters_own_delay_takes_the_place_of_the_usual_one() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let tries_again = |delay| {
            let details = ErrorDetails::with_retry_info(delay);
            let status = Status::with_error_details(Code::Unavailable, "", details);
            runtime.block_on(Backoff::new(Duration::from_secs(600)).pause(&status))
        };
        assert!(tries_again(None));
        assert!(!tries_again(Some(Duration::from_secs(3600))));
    }
}
