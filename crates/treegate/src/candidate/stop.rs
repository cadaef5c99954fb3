//! The reasons why a change goes no further along the path.

use std::fmt;

use crate::error::Error;
use crate::ids::{RunId, StepId};
use crate::report::GateReport;

#[derive(Debug)]
pub(crate) enum Stop {
    /// The change is empty, or the target has it already.
    NothingToLand,
    /// The change does not merge with the tip. A worker that starts again from there may succeed.
    DoesNotMerge(Box<Error>),
    /// One of the reports blocks the change. The worker may be able to mend it.
    GateFailed { reports: Vec<GateReport>, clash: Option<Clash> },
    /// Anything that running the worker again cannot mend.
    Error(Box<Error>),
}

/// The earlier run after which a change fails, although it passes alone.
#[derive(Debug)]
pub(crate) struct Clash {
    pub run: RunId,
    pub step: Option<StepId>,
}

/// Which of a candidate's changes stopped it, and why.
#[derive(Debug)]
pub(crate) struct Stopped {
    pub run: RunId,
    pub stop: Stop,
}

impl Stop {
    pub fn of(self, run: &RunId) -> Stopped {
        Stopped { run: run.clone(), stop: self }
    }

    /// The error that the run ends in. Having nothing to land is not one.
    pub fn into_error(self) -> Option<Error> {
        match self {
            Self::NothingToLand => None,
            Self::DoesNotMerge(error) | Self::Error(error) => Some(*error),
            Self::GateFailed { reports, clash } => Some(gate_failure(&reports, clash.as_ref())),
        }
    }
}

fn gate_failure(reports: &[GateReport], clash: Option<&Clash>) -> Error {
    let report = reports.iter().find(|report| report.blocks()).cloned();
    let (gate, output, mut reason) =
        report.map(|it| (it.name, it.output, it.reason.unwrap_or_default())).unwrap_or_default();
    if let Some(Clash { run, step }) = clash {
        let step = step.as_ref().map(|step| format!(" ({step})")).unwrap_or_default();
        reason += &format!(
            "; the change passes alone, but clashes with run {run}{step}, which landed first"
        );
    }
    Error::GateFailed { gate, output, reason, report: None }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingToLand => f.write_str("there is nothing to land"),
            Self::DoesNotMerge(error) | Self::Error(error) => error.fmt(f),
            Self::GateFailed { reports, clash } => gate_failure(reports, clash.as_ref()).fmt(f),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(Box::new(error))
    }
}

impl From<Stopped> for Stop {
    fn from(stopped: Stopped) -> Self {
        stopped.stop
    }
}
