//! Waiting for runs to end, and asking them to. A run has ended when its lock is free, so one whose
//! process was killed is never waited for.

use std::time::{Duration, Instant};

use crate::cancel::CancelToken;
use crate::error::Result;
use crate::event::Emit;
use crate::group::find;
use crate::live::{self, Message};
use crate::report::Report;
use crate::run::reclaim;
use crate::runtime::Runtime;

pub(super) const PERIOD: Duration = Duration::from_millis(20);
/// After so long, whoever waits for a run to stop is told why it may not have.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long to wait. By default it is until every run has ended.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Wait {
    any: bool,
    timeout: Option<Duration>,
    cancel: CancelToken,
}

impl Wait {
    /// Whether the end of one run is enough.
    pub fn any(self, any: bool) -> Self {
        Self { any, ..self }
    }

    /// Ends the wait after this long. The runs go on.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// A token that ends the wait, in [`Error::Interrupted`](crate::Error::Interrupted). The runs go on.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }
}

pub(crate) fn wait(runtime: &Runtime, runs: &[Report], options: &Wait) -> Result<Vec<Report>> {
    let started = Instant::now();
    let mut alive: Vec<_> = runs.iter().map(|it| &it.run).collect();
    loop {
        alive.retain(|run| runtime.site.is_alive(run));
        let is_late = options.timeout.is_some_and(|timeout| started.elapsed() >= timeout);
        if alive.is_empty() || options.any && alive.len() < runs.len() || is_late {
            break;
        }
        options.cancel.check()?;
        std::thread::sleep(PERIOD);
    }
    // A run that was killed has its work saved, and its landing finished or undone.
    reclaim(runtime, &runtime.config().unwrap_or_default(), &options.cancel)?;
    runs.iter().map(|it| find(runtime, it.run.as_str()).map(|record| record.report)).collect()
}

pub(crate) fn stop(runtime: &Runtime, run: &str, cancel: &CancelToken) -> Result<Report> {
    let site = &runtime.site;
    let record = find(runtime, run)?;
    let id = &record.report.run;
    let process = record.process.unwrap_or_default();
    if site.is_alive(id)
        && let Err(error) = live::send(&site.mailbox(id), Message::Stop)
    {
        // A run that is ending has put its mailbox away.
        if site.mailbox(id).exists() {
            return Err(error);
        }
    }
    let mut warning = Some(Instant::now());
    while site.is_alive(id) {
        cancel.check()?;
        crate::process::resume(process, &site.live_path(id));
        if warning.take_if(|since| since.elapsed() > PATIENCE).is_some() {
            runtime.warn(format!(
                "run {id} has not ended yet; process {process} may be saving its work, or be a program that has yet to look"
            ));
        }
        std::thread::sleep(PERIOD);
    }
    let options = Wait::default().cancel_token(cancel.clone());
    Ok(wait(runtime, &[record.report], &options)?.remove(0))
}
