//! The documents that the history stores. Changing their shape needs a new schema version.

use serde::{Deserialize, Serialize};

use crate::config::Gate;
use crate::error::Error;
use crate::git::RefName;
use crate::ids::{CommitId, RunId};
use crate::path::RepoPath;
use crate::report::{GateReport, Land, Outcome, Report};

/// A run's report, and what `diff`, `apply` and `--resume` need beside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub report: Report,
    /// The root of the checkout that it was started in.
    pub checkout: String,
    pub work: Option<Work>,
    /// The step's own gates, without the configured ones.
    pub gates: Vec<Gate>,
    /// The message for a commit, once one is known.
    pub message: Option<String>,
    /// The values of `each` that its change is for.
    pub items: Vec<String>,
    /// Its exact name in its pipeline.
    pub pipeline_step: Option<String>,
}

/// A change: always from `base` to `capture`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Work {
    pub base: CommitId,
    pub capture: CommitId,
    pub flaw: Option<Flaw>,
}

/// A reason to reject a change that its tree does not show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Flaw {
    pub reason: String,
    pub paths: Vec<RepoPath>,
}

impl Flaw {
    pub fn if_any(reason: &str, paths: Vec<RepoPath>) -> Option<Self> {
        (!paths.is_empty()).then(|| Self { reason: reason.to_owned(), paths })
    }

    pub fn error(&self) -> Error {
        Error::rejected(&self.reason, &self.paths)
    }
}

/// What a change lands on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Target {
    /// The checkout's files.
    Files,
    /// The checkout's branch, index and files.
    Commit,
    /// A ref that is not checked out. While it does not exist, `start` stands in for it.
    Ref { name: RefName, start: CommitId },
}

impl Target {
    pub fn mode(&self) -> Land {
        match self {
            Self::Files => Land::Files,
            Self::Commit => Land::Commit,
            Self::Ref { .. } => Land::Branch,
        }
    }
}

/// One run's part of a landing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Landing {
    pub run: RunId,
    pub target: Target,
    /// Which worktree it landed in, by the name of its git dir; empty for the main one.
    pub worktree: String,
    /// The branch that it landed on, or that was checked out there.
    pub branch: Option<RefName>,
    pub before: CommitId,
    pub after: CommitId,
    pub gates: Vec<GateReport>,
    pub ungated_paths: Vec<String>,
}

impl Landing {
    pub fn describe(&self, report: &mut Report) {
        report.outcome = Outcome::Landed;
        report.error = None;
        report.gates = self.gates.clone();
        report.ungated_paths = self.ungated_paths.clone();
        if self.target == Target::Commit {
            report.branch = self.branch.as_ref().map(RefName::to_string);
        }
        report.commit = (self.target != Target::Files).then(|| self.after.clone());
    }
}
