//! One connection to a cluster: what the cluster can do, and calls that block, are tried again and
//! can be cancelled.

use std::error::Error as _;
use std::time::Duration;

use api::capabilities_client::CapabilitiesClient;
use api::digest_function::Value::Sha256;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use super::credentials::Headers;
use super::retry::{Backoff, in_time, may_pass, web_status};
use super::{Cluster, api};
use crate::cancel::CancelToken;
use crate::error::{Error, Result};

/// How long a cluster is tried that has not answered yet. The user is waiting to hear of that.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
/// How long one is tried that has answered before, and may be starting again.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

/// Most servers take no message above 4 MiB, and some say nothing of that limit.
const BATCH_BYTES: u64 = 2 << 20;

pub(super) struct Connection<'a> {
    pub cluster: &'a Cluster,
    pub cancel: &'a CancelToken,
    pub abilities: Abilities,
    service: InterceptedService<Channel, Headers>,
    patience: Duration,
    runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub(super) struct Abilities {
    /// The newest version of the protocol that it speaks, as its two numbers.
    pub version: (i32, i32),
    /// The most that one batch may hold.
    pub batch_bytes: u64,
    pub largest_blob: Option<u64>,
}

impl<'a> Connection<'a> {
    /// Fails unless the cluster answers, and can run treegate's actions.
    pub fn open(cluster: &'a Cluster, invocation: &str, cancel: &'a CancelToken) -> Result<Self> {
        let unusable = |error: &dyn std::error::Error| {
            cluster.error(&format!("cannot be used with these settings: {}", causes(error)))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| unusable(&error))?;
        let address = cluster.settings.endpoint.to_string().replacen("grpc", "http", 1);
        let mut endpoint = Endpoint::from_shared(address).map_err(|error| unusable(&error))?;
        if let Some(tls) = cluster.credentials.tls.clone() {
            endpoint = endpoint.tls_config(tls).map_err(|error| unusable(&error))?;
        }
        // Unlike pings, which many servers punish, this is not seen by the cluster.
        let endpoint =
            endpoint.tcp_keepalive(Some(PATIENCE)).tcp_keepalive_interval(Some(FIRST_PATIENCE));
        let channel = runtime.block_on(async { endpoint.connect_lazy() });
        let service = InterceptedService::new(channel, cluster.credentials.headers(invocation));
        let abilities = Abilities::default();
        let patience = FIRST_PATIENCE;
        let new = Self { cluster, cancel, abilities, service, patience, runtime };
        let said = new.wait(new.call("say what it can do", async || new.ask_abilities().await))?;
        let abilities = Abilities::of(said).map_err(|lack| cluster.error(&lack))?;
        Ok(Self { abilities, patience: PATIENCE, ..new })
    }

    pub fn service(&self) -> InterceptedService<Channel, Headers> {
        self.service.clone()
    }

    pub fn instance(&self) -> String {
        self.cluster.settings.instance.clone()
    }

    pub async fn ask_abilities(&self) -> Result<api::ServerCapabilities, Status> {
        let request = api::GetCapabilitiesRequest { instance_name: self.instance() };
        let mut client = CapabilitiesClient::new(self.service());
        Ok(in_time(0, client.get_capabilities(request)).await?.into_inner())
    }

    /// Blocks until `work` is done or the run is cancelled.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let cancelled = async {
            while !self.cancel.is_cancelled() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = cancelled => Err(Error::interrupted()),
                result = work => result,
            }
        })
    }

    /// Gives `work` a moment, even if the run is cancelled. Its result is of no interest.
    pub fn try_briefly(&self, work: impl Future) {
        self.runtime.block_on(async { drop(tokio::time::timeout(FIRST_PATIENCE, work).await) });
    }

    /// Makes a call until it succeeds, or fails for good. `what` it does completes "could not".
    pub async fn call<T>(
        &self,
        what: &str,
        mut attempt: impl AsyncFnMut() -> Result<T, Status>,
    ) -> Result<T> {
        let mut backoff = Backoff::new(self.patience);
        loop {
            match attempt().await {
                Err(status) if may_pass(&status) && backoff.pause(&status).await => {}
                result => return result.map_err(|status| self.failure(what, &status)),
            }
        }
    }

    /// The error for a call that has failed for good.
    pub fn failure(&self, what: &str, status: &Status) -> Error {
        let said = match (status.source(), web_status(status)) {
            (Some(source), _) => causes(source),
            (_, Some(page)) => format!("it answers with a web page ({page})"),
            _ => format!("{} ({:?})", status.message(), status.code()),
        };
        let said = said.trim();
        match status.code() {
            _ if may_pass(status) => self.cluster.outage(&format!("is not available: {said}")),
            Code::Unauthenticated | Code::PermissionDenied => self.cluster.outage(&format!(
                "does not let you in: {said}; check `token_env` and `client_cert` under [remote]"
            )),
            _ if web_status(status).is_some() => self.cluster.outage(&format!(
                "cannot be used: {said}; check `endpoint`, `token_env` and `client_cert` under [remote]"
            )),
            _ => self.cluster.error(&format!("could not {what}: {said}")),
        }
    }
}

impl Abilities {
    /// The error says what the cluster lacks.
    fn of(said: api::ServerCapabilities) -> Result<Self, String> {
        let storage = said.cache_capabilities.unwrap_or_default();
        let execution = said.execution_capabilities.unwrap_or_default();
        let [lowest, version] =
            [said.deprecated_api_version.or(said.low_api_version), said.high_api_version]
                .map(|it| it.map_or((2, 0), |it| (it.major, it.minor)));
        let limit = |bytes: i64| u64::try_from(bytes).ok().filter(|bytes| *bytes > 0);
        let hashes = [&execution.digest_functions[..], &[execution.digest_function]].concat();
        if lowest.0 > 2 || version.0 < 2 {
            Err(format!("speaks version {} of the Remote Execution API, not version 2", version.0))
        } else if !execution.exec_enabled {
            Err("runs no commands, and may be only a cache; check `endpoint` and `instance`".into())
        } else if ![&hashes, &storage.digest_functions].iter().all(|it| it.contains(&Sha256.into()))
        {
            Err("does not name files by SHA-256, which treegate needs".into())
        } else {
            Ok(Self {
                version,
                batch_bytes: limit(storage.max_batch_total_size_bytes)
                    .map_or(BATCH_BYTES, |it| it.min(BATCH_BYTES)),
                largest_blob: limit(storage.max_cas_blob_size_bytes),
            })
        }
    }
}

/// The innermost two causes. Those round them say only that a call has failed.
fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(error.source(), |it| (*it).source()).map(ToString::to_string);
    let mut chain: Vec<_> = [error.to_string()].into_iter().chain(chain).collect();
    chain.dedup();
    chain[chain.len().saturating_sub(2)..].join(": ")
}
