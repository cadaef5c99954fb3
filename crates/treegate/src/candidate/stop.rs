//! The reasons why a change goes no further along the path.

use std::fmt;

use std::path::PathBuf;

use crate::error::{Error, listed};
use crate::ids::{CommitId, RunId, StepId};
use crate::report::GateReport;

#[derive(Debug)]
pub(crate) enum Stop {
    /// The change is empty, or the target has it already.
    NothingToLand,
    /// The change does not merge with the tip. The worker may be able to resolve that.
    DoesNotMerge(Box<Error>),
    /// The worker was given conflicts, and has left some.
    Unresolved(Box<Error>),
    /// One of the reports blocks the change. The worker may be able to mend it.
    GateFailed(Box<GateFailure>),
    /// The change is held, so it cannot be part of a landing.
    NeedsReview,
    /// A branch that could be fast-forwarded needs a merge commit after all, which the hooks have not seen.
    NeedsHooks,
    /// Anything else. Of these, running the worker again can mend only a rejection.
    Error(Box<Error>),
}

#[derive(Debug)]
pub(crate) struct GateFailure {
    pub reports: Vec<GateReport>,
    /// The commit that the change was merged onto, if there is a change.
    pub onto: Option<CommitId>,
    pub cause: Option<Cause>,
}

/// What, other than the change alone, makes a gate fail.
#[derive(Debug)]
pub(crate) enum Cause {
    /// The change passes alone, and fails after that of this earlier run.
    Clash { run: RunId, step: Option<StepId> },
    /// A gate fails on the tip too.
    Tip {
        /// The user's files there that differ from HEAD.
        uncommitted: Vec<PathBuf>,
        /// True if every failure is the same as on the tip.
        explains_all: bool,
    },
}

/// Which of a candidate's changes stopped it, and why.
#[derive(Debug)]
pub(crate) struct Stopped {
    pub run: RunId,
    pub stop: Stop,
}

impl Stop {
    pub fn gate_failed(reports: Vec<GateReport>, onto: Option<CommitId>) -> Self {
        Self::GateFailed(Box::new(GateFailure { reports, onto, cause: None }))
    }
    /// Whether the cluster is down, which none of the changes can have caused.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Error(error) if matches!(**error, Error::RemoteUnavailable { .. }))
    }

    pub fn of(self, run: &RunId) -> Stopped {
        Stopped { run: run.clone(), stop: self }
    }

    /// The error that the run ends in. Having nothing to land is not one.
    pub fn into_error(self) -> Option<Error> {
        match self {
            Self::NothingToLand => None,
            Self::NeedsReview | Self::NeedsHooks => Some(Error::refused(self.to_string())),
            Self::DoesNotMerge(error) | Self::Unresolved(error) | Self::Error(error) => {
                Some(*error)
            }
            Self::GateFailed(failure) => Some(failure.error()),
        }
    }
}

impl GateFailure {
    pub fn blocking(&self) -> impl Iterator<Item = &GateReport> {
        self.reports.iter().filter(|report| report.blocks())
    }

    /// A sentence about the earlier run that the change clashes with, if there is one.
    pub fn clash(&self) -> Option<String> {
        let Some(Cause::Clash { run, step }) = &self.cause else { return None };
        let step = step.as_ref().map(|step| format!(" ({step})")).unwrap_or_default();
        Some(format!(
            "the change passes alone, but clashes with run {run}{step}, which landed first"
        ))
    }

    /// It is about the first gate that failed, and names the others.
    fn error(&self) -> Error {
        let on_tip = |report: &GateReport| match report.fails_without_change {
            Some(true) => ", and it also fails without this change",
            _ => "",
        };
        let how = |it: &GateReport| [it.reason.as_deref().unwrap_or_default(), on_tip(it)].concat();
        let first = self.blocking().next();
        let (gate, output, mut reason) =
            first.map(|it| (it.name.clone(), it.output.clone(), how(it))).unwrap_or_default();
        reason
            .extend(self.blocking().skip(1).map(|it| format!("; gate `{}` {}", it.name, how(it))));
        reason.extend(self.clash().map(|clash| format!("; {clash}")));
        if let Some(Cause::Tip { uncommitted, .. }) = &self.cause
            && !uncommitted.is_empty()
        {
            reason +=
                &format!("\nThe cause may be in your uncommitted files{}", listed(uncommitted));
        }
        let is_due_to_tip = matches!(self.cause, Some(Cause::Tip { .. }));
        Error::GateFailed { gate, output, reason, is_due_to_tip, report: None }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingToLand => f.write_str("there is nothing to land"),
            Self::NeedsReview => f.write_str("the change needs your review"),
            Self::NeedsHooks => {
                f.write_str("the merge needs a commit, which the hooks have not seen")
            }
            Self::DoesNotMerge(error) | Self::Unresolved(error) | Self::Error(error) => {
                error.fmt(f)
            }
            Self::GateFailed(failure) => failure.error().fmt(f),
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
