//! Waiting for runs to end, and asking them to. A run has ended when its lock is free, so one whose
//! process was killed is never waited for.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::find;
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::fs::{self, Lock};
use crate::report::Report;
use crate::run::reclaim;
use crate::runtime::Runtime;
use crate::site::Site;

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

    /// A token that ends the wait, in [`Error::Interrupted`]. The runs go on.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }
}

pub(crate) fn wait(runtime: &Runtime, runs: &[Report], options: &Wait) -> Result<Vec<Report>> {
    let (started, locks) = (Instant::now(), runs.iter().map(|it| lock_of(&runtime.site, it)));
    let mut alive: Vec<_> = locks.collect();
    loop {
        alive.retain(|lock| Lock::is_held(lock));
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
    let (site, record) = (&runtime.site, find(runtime, run)?);
    let (id, lock) = (&record.report.run, lock_of(site, &record.report));
    if Lock::is_held(&lock) {
        let process = record.process.ok_or_else(|| {
            Error::refused(format!(
                "run {id} belongs to an older treegate, which only Ctrl-C can stop"
            ))
        })?;
        fs::replace(&site.stop_path(id), b"")?;
        let mut warning = Some(Instant::now());
        while Lock::is_held(&lock) {
            cancel.check()?;
            crate::process::resume(process, &lock);
            if warning.take_if(|since| since.elapsed() > PATIENCE).is_some() {
                runtime.warn(format!(
                    "run {id} has not ended yet; process {process} may be saving its work, or be a program that has yet to look"
                ));
            }
            std::thread::sleep(PERIOD);
        }
        fs::remove_file(&site.stop_path(id))?;
    }
    let options = Wait::default().cancel_token(cancel.clone());
    Ok(wait(runtime, &[record.report], &options)?.remove(0))
}

/// The lock that is held for as long as the run, or the pipeline, is alive.
fn lock_of(site: &Site, report: &Report) -> PathBuf {
    match report.pipeline.as_ref() == Some(&report.run) {
        true => site.pipeline_lock(&report.run),
        false => site.live_path(&report.run),
    }
}
