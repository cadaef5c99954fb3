//! The documents that the history stores. Readers pass over keys that they do not know, so a new
//! key with a default is compatible. Any other change of shape needs a new schema version.

use serde::{Deserialize, Serialize};

use super::{Handover, Task};
use crate::config::{Gate, RunScope};
use crate::error::{Error, Result};
use crate::git::{Conflict, RefName, Repo};
use crate::ids::{CommitId, RunId};
use crate::path::RepoPath;
use crate::plan::{Selection, Waiver};
use crate::report::{GateReport, GateStatus, Land, Outcome, Report};

/// A run's report, and what `diff`, `apply` and `--resume` need beside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub report: Report,
    /// The root of the checkout that it was started in.
    pub checkout: String,
    pub work: Option<Work>,
    /// The step's own gates, without the configured ones.
    pub gates: StoredGates,
    /// The message for a commit, once one is known.
    pub message: Option<String>,
    /// The values of `each` that its change is for.
    pub items: Vec<String>,
    /// Its exact name in its pipeline.
    pub pipeline_step: Option<String>,
    /// For the whole of an atomic pipeline: the gates and the item of each of its steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selections: Vec<Selection>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    #[serde(default, skip_serializing_if = "RunScope::is_empty")]
    pub scope: RunScope,
    /// The reasons of the holds that the user has released for its work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reviewed: Vec<String>,
    /// If it takes back a pipeline: the runs of that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undoes_runs: Vec<RunId>,
    /// True if it applies only some paths of its parent's work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_part: bool,
    /// True once it has been applied, continued or dropped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_decided: bool,
    /// The id of its process, which never tells whether it is alive. Version 0.1.0 recorded none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<u32>,
    /// The branch that was checked out when it began, or HEAD if none was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_on: Option<RefName>,
}

impl RunRecord {
    /// A record with nothing but the report, for a run in `checkout`.
    pub fn new(report: Report, checkout: &Repo) -> Self {
        let (work, gates, message, items, pipeline_step, selections) = Default::default();
        let checkout = checkout.work_tree.to_string_lossy().into_owned();
        let (task, is_part, is_decided, process) = Default::default();
        let (handover, scope, reviewed, undoes_runs) = Default::default();
        Self {
            handover,
            scope,
            reviewed,
            undoes_runs,
            report: Report { checkout: checkout.clone(), ..report },
            checkout,
            work,
            gates,
            message,
            items,
            pipeline_step,
            selections,
            task,
            is_part,
            is_decided,
            process,
            began_on: None,
        }
    }

    pub fn set_work(&mut self, repo: &Repo, work: Work) -> Result<()> {
        let (base, capture) = (repo.tree_of(&work.base)?, repo.tree_of(&work.capture)?);
        self.report.git_ref = Some(RefName::run(&self.report.run).as_str().to_owned());
        self.work = Some(work);
        self.report.changes = repo.changes(&base, &capture)?;
        Ok(())
    }

    /// If the run has not ended, this makes it one that was interrupted by the death of its process.
    pub fn note_death(&mut self) {
        if self.report.outcome == Outcome::Running {
            let mut failure = Error::interrupted().failure();
            failure.message.push_str(": its process died");
            (self.report.outcome, self.report.error) = (Outcome::Interrupted, Some(failure));
        }
    }
}

/// Gates' definitions, left as JSON until they are to run. A later treegate may have given them a
/// key that this one does not know. That must not hide the run, but running the gate without the
/// key could pass a bad change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct StoredGates(Vec<serde_json::Value>);

impl StoredGates {
    pub fn new(gates: &[Gate]) -> Result<Self> {
        let stored = gates.iter().map(serde_json::to_value).collect::<Result<_, _>>();
        stored.map(Self).map_err(|error| Error::usage(format!("a gate cannot be stored: {error}")))
    }

    pub fn parse(&self, run: &RunId) -> Result<Vec<Gate>> {
        self.0.iter().map(Gate::deserialize).collect::<Result<_, _>>().map_err(|error| {
            Error::refused(format!(
                "run {run} has a gate that this treegate cannot run ({error}); upgrade treegate"
            ))
        })
    }
}

/// A change: always from `base` to `capture`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Work {
    pub base: CommitId,
    pub capture: CommitId,
    pub flaw: Option<Flaw>,
    /// It is `None` in the records of version 0.1.0.
    #[serde(default)]
    pub kind: Option<ChangeKind>,
    /// True once the fixers have had their turn.
    #[serde(default)]
    pub is_fixed: bool,
    /// The conflicts that its worker was given and has left. While there are any, it cannot land.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unresolved: Vec<Conflict>,
    /// What its worker has dropped of other people's edits, when it was carried onto those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Dropped>,
}

/// An edit to one file that a worker's resolution has not kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dropped {
    pub path: RepoPath,
    /// True if the user has uncommitted edits in the file.
    pub is_uncommitted: bool,
    /// The other side's lines that are gone.
    pub removed: Vec<String>,
    /// The lines that are there, although the other side had taken them out.
    pub restored: Vec<String>,
}

impl Dropped {
    pub fn new(path: RepoPath, is_uncommitted: bool) -> Self {
        Self { path, is_uncommitted, removed: Vec::new(), restored: Vec::new() }
    }

    /// A binary file has none, and neither has a changed mode or name.
    pub fn has_lines(&self) -> bool {
        !self.removed.is_empty() || !self.restored.is_empty()
    }

    /// A line that says what is dropped, and after it the first of the lines, as in a patch.
    pub fn describe(&self) -> String {
        const SHOWN: usize = 20;
        let whose =
            if self.is_uncommitted { "your uncommitted edits" } else { "another change's edits" };
        let removed = self.removed.iter().map(|line| format!("\n-{line:.200}"));
        let lines: Vec<_> =
            removed.chain(self.restored.iter().map(|line| format!("\n+{line:.200}"))).collect();
        let more =
            (lines.len() > SHOWN).then(|| format!("\nand {} more lines", lines.len() - SHOWN));
        let lines: String = lines.into_iter().take(SHOWN).chain(more).collect();
        format!("the worker's resolution drops {whose} to {}{lines}", self.path)
    }
}

impl Work {
    pub fn new(base: CommitId, capture: CommitId, kind: ChangeKind) -> Self {
        Self {
            base,
            capture,
            flaw: None,
            kind: Some(kind),
            is_fixed: false,
            unresolved: Vec::new(),
            dropped: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ChangeKind {
    Work,
    Undo,
    /// The capture is the tip of a branch.
    Merge {
        squash: bool,
    },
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
    /// Why it needed no gate, if it did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
    pub ungated_paths: Vec<String>,
    /// For a landing of files: the commit that was made of it later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed: Option<CommitId>,
}

impl Landing {
    /// Whether it changed what a landing on `target` in that `worktree` would be merged onto.
    pub fn is_on(&self, target: &Target, worktree: &str) -> bool {
        match (&self.target, target) {
            (Target::Ref { name: own, .. }, Target::Ref { name, .. }) => own == name,
            (Target::Ref { .. }, _) | (_, Target::Ref { .. }) => false,
            _ => self.worktree == worktree,
        }
    }

    pub fn describe(&self, report: &mut Report) {
        report.outcome = Outcome::Landed;
        report.error = None;
        // Only the report knows of the gates that were left out of the run's plans.
        let in_plan = |gate: &GateReport| self.gates.iter().any(|it| it.name == gate.name);
        report.gates.retain(|gate| gate.status == GateStatus::Skipped && !in_plan(gate));
        report.gates.splice(..0, self.gates.iter().cloned());
        report.ungated_paths = self.ungated_paths.clone();
        if self.target == Target::Commit {
            report.branch = self.branch.as_ref().map(RefName::to_string);
        }
        report.commit =
            (self.target != Target::Files).then(|| self.after.clone()).or(self.committed.clone());
    }
}
