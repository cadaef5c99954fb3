//! Having a cluster execute an action that it has stored, and following that to its end.

use std::time::{Duration, Instant};

use api::action_cache_client::ActionCacheClient;
use api::execution_client::ExecutionClient;
use api::execution_stage::Value as Stage;
use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use prost::Message;
use tonic::{Code, Status};

use super::connection::{Connection, PATIENCE};
use super::retry::{Backoff, in_time, may_pass};
use super::storage::succeeded;
use super::{Digest, api};
use crate::error::Result;

/// How often one action is started, if the cluster keeps losing it or turning it away.
const MOST_STARTS: u32 = 4;
/// After this much silence, the cluster is asked whether it is still there.
const QUIET: Duration = Duration::from_secs(10);

/// What is known of an execution so far.
struct Progress<'a> {
    /// The cluster's name for it, while it has one.
    operation: Option<String>,
    starts: u32,
    queued_since: Option<Instant>,
    backoff: Backoff,
    tell: &'a dyn Fn(&str),
}

impl Connection<'_> {
    /// The result that the cluster remembers for `action`, if any.
    pub fn look_up(&self, action: &Digest) -> Result<Option<api::ActionResult>> {
        let request = api::GetActionResultRequest {
            instance_name: self.instance(),
            action_digest: Some(action.message()),
            ..Default::default()
        };
        let mut client = ActionCacheClient::new(self.service());
        let attempt = async || match in_time(0, client.get_action_result(request.clone())).await {
            Err(status) if matches!(status.code(), Code::NotFound | Code::Unimplemented) => {
                Ok(None)
            }
            answer => answer.map(|it| Some(it.into_inner())),
        };
        self.wait(self.call("look in its cache", attempt))
    }

    /// Executes `action`, whatever the cluster remembers of it. The action may take as long as
    /// `timeout`. The inner error is the cluster's reason for not finishing it.
    pub fn execute(
        &self,
        action: &Digest,
        timeout: Duration,
        tell: &dyn Fn(&str),
    ) -> Result<Result<api::ActionResult, Status>> {
        let backoff = Backoff::new(PATIENCE);
        let mut progress =
            Progress { operation: None, starts: 0, queued_since: None, backoff, tell };
        let limit = timeout.saturating_add(self.cluster.settings.queue_timeout);
        let result = self.wait(async {
            let late = |_| {
                let limit = humantime::format_duration(limit);
                Err(self
                    .cluster
                    .outage(&format!("is too slow: it has not finished the gate in {limit}")))
            };
            tokio::time::timeout(limit, self.follow(action, &mut progress))
                .await
                .unwrap_or_else(late)
        });
        if let Some(name) = progress.operation {
            // A cluster need not offer this. Some stop an action when nobody waits for it.
            let mut client = OperationsClient::new(self.service());
            self.try_briefly(client.cancel_operation(CancelOperationRequest { name }));
        }
        result
    }

    async fn follow(
        &self,
        action: &Digest,
        progress: &mut Progress<'_>,
    ) -> Result<Result<api::ActionResult, Status>> {
        loop {
            let was_known = progress.operation.is_some();
            let status = match self.listen(action, progress).await {
                Ok(result) => return result.map(Ok),
                Err(status) => status,
            };
            let is_lost = was_known && status.code() == Code::NotFound;
            if is_lost {
                progress.operation = None;
            } else if !may_pass(&status) {
                return Ok(Err(status));
            }
            let may_go_on = progress.operation.is_some() || progress.starts < MOST_STARTS;
            if !(may_go_on && progress.backoff.pause(&status).await) {
                return Err(self.failure("run the gate", &status));
            }
            (progress.tell)("trying again to reach the cluster");
        }
    }

    /// Reads one stream of news. It starts the action, unless the cluster has that in hand.
    async fn listen(
        &self,
        action: &Digest,
        progress: &mut Progress<'_>,
    ) -> Result<Result<api::ActionResult>, Status> {
        let mut client = ExecutionClient::new(self.service());
        let request = api::ExecuteRequest {
            instance_name: self.instance(),
            action_digest: Some(action.message()),
            skip_cache_lookup: true,
            ..Default::default()
        };
        let mut news = match progress.operation.clone() {
            Some(name) => {
                in_time(0, client.wait_execution(api::WaitExecutionRequest { name })).await?
            }
            None => in_time(0, client.execute(request)).await?,
        }
        .into_inner();
        let longest_wait = self.cluster.settings.queue_timeout;
        loop {
            let left = progress.queued_since.map(|it| longest_wait.saturating_sub(it.elapsed()));
            match tokio::time::timeout(left.unwrap_or(QUIET).min(QUIET), news.message()).await {
                Ok(operation) => {
                    let ended = || Status::unavailable("its answer ended before the gate had");
                    let operation = operation?.ok_or_else(ended)?;
                    progress.note(&operation);
                    if operation.done {
                        progress.operation = None;
                        return result_of(operation).map(Ok);
                    }
                }
                Err(_) if left.is_some_and(|left| left <= QUIET) => {
                    return Ok(Err(self.cluster.outage(&format!(
                        "has had no machine for the gate in {}; check `platform`, or raise `queue_timeout` under [remote]",
                        humantime::format_duration(longest_wait)
                    ))));
                }
                Err(_) => self.ask_abilities().await.map(|_| progress.backoff.note_progress())?,
            }
        }
    }
}

impl Progress<'_> {
    fn note(&mut self, operation: &Operation) {
        self.backoff.note_progress();
        if self.operation.is_none() {
            (self.operation, self.starts) = (Some(operation.name.clone()), self.starts + 1);
        }
        let about = operation.metadata.as_ref().map(|it| &it.value[..]).unwrap_or_default();
        // Some clusters never say which stage an action is in.
        let stage = api::ExecuteOperationMetadata::decode(about).unwrap_or_default().stage();
        let is_queued = matches!(stage, Stage::CacheCheck | Stage::Queued);
        self.queued_since = is_queued.then(|| self.queued_since.unwrap_or(Instant::now()));
        (self.tell)(if is_queued {
            "waiting for a machine of the cluster"
        } else {
            "on the cluster"
        });
    }
}

fn result_of(finished: Operation) -> Result<api::ActionResult, Status> {
    let response = match finished.result {
        Some(operation::Result::Response(any)) => api::ExecuteResponse::decode(&any.value[..]).ok(),
        Some(operation::Result::Error(status)) => succeeded(Some(status)).map(|()| None)?,
        None => None,
    };
    let response = response.unwrap_or_default();
    succeeded(response.status)?;
    response.result.ok_or_else(|| Status::internal("its answer has no result"))
}
