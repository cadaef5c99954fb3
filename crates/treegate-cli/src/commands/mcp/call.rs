//! One call to the library on a client's behalf: it can be cancelled, and it reports progress.

use std::time::{Duration, Instant};

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use treegate::CancelToken;

use crate::failure::Failure;

/// Clients give up on a call that stays silent for too long.
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

pub type Answer = Result<CallToolResult, Failure>;

/// Runs `work` on a thread, since the library blocks. Its token is cancelled if the request is.
/// `doing` says what the work is at.
pub async fn call(
    request: RequestContext<RoleServer>,
    doing: impl Fn() -> String,
    work: impl FnOnce(&Cancellation) -> Answer + Send + 'static,
) -> CallToolResult {
    let cancellation = Cancellation::default();
    let lent = cancellation.clone();
    let mut task = tokio::task::spawn_blocking(move || work(&lent));
    let started = Instant::now();
    let answer = loop {
        match request.ct.run_until_cancelled(tokio::time::timeout(PROGRESS_PERIOD, &mut task)).await
        {
            Some(Ok(answer)) => break answer,
            Some(Err(_)) => {
                if let Some(token) = request.meta.get_progress_token() {
                    let progress =
                        ProgressNotificationParam::new(token, started.elapsed().as_secs_f64());
                    let _ = request.peer.notify_progress(progress.with_message(doing())).await;
                }
            }
            None => {
                cancellation.cancel();
                break task.await;
            }
        }
    };
    answer
        .unwrap_or_else(|panic| Err(Failure::Refused(panic.to_string())))
        .unwrap_or_else(|failure| CallToolResult::structured_error(failure.document()))
}

/// What a cancelled request stops: its own token, and those that have been tied to it.
#[derive(Clone, Default)]
pub struct Cancellation {
    pub token: CancelToken,
    tied: std::sync::Arc<std::sync::Mutex<Vec<CancelToken>>>,
}

impl Cancellation {
    /// From now on, cancelling the request cancels `token` too.
    pub fn tie(&self, token: &CancelToken) {
        super::lock(&self.tied).push(token.clone());
        if self.token.is_cancelled() {
            token.cancel();
        }
    }

    fn cancel(&self) {
        self.token.cancel();
        super::lock(&self.tied).iter().for_each(CancelToken::cancel);
    }
}
