//! The output of a run's worker or gates, from their logs.

use std::io::Write;
use std::path::PathBuf;

use super::wait::PERIOD;
use crate::action::find_run;
use crate::cancel::CancelToken;
use crate::error::{Context, Error, Result};
use crate::event::{Event, EventKind};
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::process::LogReader;
use crate::report::RunKind;
use crate::runtime::Runtime;
use crate::site::Site;

/// Which output to read. By default it is what the worker has printed so far, in all its attempts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Output {
    gate: Option<String>,
    follow: bool,
    cancel: CancelToken,
}

impl Output {
    /// Reads that of the gate or the fixer with this name, the last time that it ran.
    pub fn gate(self, name: impl Into<String>) -> Self {
        Self { gate: Some(name.into()), ..self }
    }

    /// Whether to go on reading until the run has ended.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// A token that ends the following, in [`Error::Interrupted`].
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }
}

pub(crate) fn write_output(
    runtime: &Runtime,
    run: &RunId,
    options: &Output,
    to: &mut dyn Write,
) -> Result<()> {
    let site = &runtime.site;
    let gate = options.gate.as_deref();
    let mut reader = None::<LogReader>;
    let mut next = None;
    loop {
        // It is asked first, so that all that a run wrote before its end is read.
        let is_alive = site.is_alive(run);
        let logs = match gate {
            Some(name) if is_alive || next.is_some() => {
                logs_of_gate(&site.history.events(run)?, name)
            }
            Some(_) => Vec::new(),
            None => logs_of_worker(site, run),
        };
        let mut copy =
            |it: &mut LogReader| it.copy_to(to).and_then(|()| to.flush()).at("copy", "the output");
        reader.iter_mut().try_for_each(&mut copy)?;
        let first = next.unwrap_or(if gate.is_some() { logs.len().saturating_sub(1) } else { 0 });
        for log in logs.iter().skip(first) {
            copy(reader.insert(LogReader::open(log).at("read", log)?))?;
        }
        next = Some(logs.len());
        if !is_alive && reader.is_none() {
            let log = recorded_log(&find_run(runtime, run.as_str())?, gate)?;
            return log.map_or(Ok(()), |log| copy(&mut LogReader::open(&log).at("read", &log)?));
        } else if !is_alive || !options.follow {
            return Ok(());
        }
        options.cancel.check()?;
        std::thread::sleep(PERIOD * 2);
    }
}

/// The last line that a live run's worker has printed, or the gate that it is running.
pub(crate) fn last_line(
    site: &Site,
    run: &RunId,
    gate: Option<&str>,
    events: &[Event],
) -> Option<String> {
    let log =
        gate.map_or_else(|| logs_of_worker(site, run), |name| logs_of_gate(events, name)).pop()?;
    LogReader::open(&log).ok()?.last_line()
}

fn logs_of_worker(site: &Site, run: &RunId) -> Vec<PathBuf> {
    (1..).map(|attempt| site.worker_log(run, attempt)).take_while(|log| log.exists()).collect()
}

fn logs_of_gate(events: &[Event], gate: &str) -> Vec<PathBuf> {
    let log = |event: &Event| match &event.kind {
        EventKind::LogStarted { name, log } if name == gate => Some(log.into()),
        _ => None,
    };
    events.iter().filter_map(log).collect()
}

/// The log that an ended run's report names. Another run may have written it, for a whole batch.
fn recorded_log(
    RunRecord { report, .. }: &RunRecord,
    gate: Option<&str>,
) -> Result<Option<PathBuf>> {
    let run = &report.run;
    let Some(name) = gate else {
        let why = match &report.parent {
            _ if !report.command.is_empty() && report.parent.is_none() => return Ok(None),
            Some(parent) if report.kind == RunKind::Apply => {
                format!("no worker ran in it; see `treegate output {parent}`")
            }
            _ if !matches!(report.kind, RunKind::Run | RunKind::Do) => {
                "no worker ran in it; `--gate NAME` shows a gate's".to_owned()
            }
            _ => "it was not kept".to_owned(),
        };
        return Err(Error::refused(format!("run {run} has no output of a worker, because {why}")));
    };
    let gates = report.gates.iter().map(|it| (&it.name, &it.log));
    let all: Vec<_> = gates.chain(report.fixers.iter().map(|it| (&it.name, &it.log))).collect();
    match all.iter().find(|it| it.0 == name) {
        Some((_, Some(log))) => Ok(Some(log.into())),
        Some(_) => Err(Error::refused(format!(
            "gate `{name}` did not run in run {run}; `treegate show {run}` tells why"
        ))),
        None if all.is_empty() => Err(Error::refused(format!(
            "no gate has a verdict in run {run}; `treegate show {run}` tells why"
        ))),
        None => {
            let names: Vec<_> = all.iter().map(|it| format!("`{}`", it.0)).collect();
            Err(Error::usage(format!(
                "run {run} has no gate `{name}`; it has {}",
                names.join(", ")
            )))
        }
    }
}
