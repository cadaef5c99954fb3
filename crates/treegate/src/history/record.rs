//! The documents that the history stores. Readers pass over keys that they do not know, so a new
//! key with a default is compatible. Any other change of shape needs a new schema version.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::git::{Conflict, RefName, RemoteBranch, Repo};
use crate::ids::{CommitId, RunId, TreeId};
use crate::path::RepoPath;
use crate::plan::Waiver;
use crate::report::{GateReport, GateStatus, Land, Outcome, Report};
use crate::request::{Request, Worker};

/// What a run or a group was asked to do, what came of it, and where its work is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub report: Report,
    pub request: Request,
    pub work: Option<Work>,
    /// The message for a commit, once one is known.
    pub message: Option<String>,
    /// True once it has been applied, continued or dropped.
    pub is_decided: bool,
    /// The id of its process, which never tells whether it is alive.
    pub process: Option<u32>,
    /// The branch that was checked out when it began, or HEAD if none was.
    pub began_on: Option<RefName>,
}

impl RunRecord {
    /// For a run or a group that this process begins in `checkout`.
    pub fn new(id: RunId, request: Request, head: &CommitId, checkout: &Repo) -> Self {
        let options = &request.options;
        let task = request.task();
        let argv = match task.as_ref().map(|task| &task.worker) {
            Some(Worker::Command(words)) => words.argv(),
            _ => Vec::new(),
        };
        let report = Report {
            checkout: checkout.work_tree.to_string_lossy().into_owned(),
            store: checkout.store_path().to_string_lossy().into_owned(),
            branch: options.branch.clone(),
            no_gates: options.no_gates,
            no_guard: options.no_guard,
            no_verify: options.no_verify,
            after: options.after.clone(),
            budget: options.budget,
            allowed_hosts: options.hosts.clone(),
            allow_protected: options.allow_protected,
            pipeline: request.group.as_ref().map(|member| member.id.clone()),
            undoes: request.undoes().map(|undone| undone.id.clone()),
            parent: request.parent.as_ref().map(|parent| parent.run.clone()),
            prompt: task
                .as_ref()
                .and_then(|task| task.worker.assignment()?.prompts.last().cloned()),
            command: argv.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            ..Report::begun(id, request.kind.word(), options.name.clone(), head.clone())
        };
        Self {
            report,
            message: options.message.clone(),
            request,
            work: None,
            is_decided: false,
            process: Some(std::process::id()),
            began_on: None,
        }
    }

    pub fn set_work(&mut self, repo: &Repo, work: Work) -> Result<()> {
        let base = repo.tree_of(&work.own_base(repo)?)?;
        let capture = repo.tree_of(&work.capture)?;
        self.report.git_ref = Some(RefName::run(&self.report.run).as_str().to_owned());
        self.work = Some(work);
        self.report.changes = repo.changes(&base, &capture)?;
        Ok(())
    }

    /// Whether it is in the inbox, provided that it has ended.
    pub fn awaits_decision(&self) -> bool {
        !self.is_decided && (!self.report.has_succeeded() || self.report.awaits_reply)
    }

    /// If the run has not ended, this makes it one that was interrupted by the death of its process.
    pub fn note_death(&mut self) {
        if self.report.outcome == Outcome::Running {
            let mut failure = Error::interrupted().failure();
            failure.message.push_str(": its process died");
            (self.report.outcome, self.report.error) = (Outcome::Interrupted, Some(failure));
            self.report.waits_until = None;
        }
    }
}

/// A change: always from `base` to `capture`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Work {
    pub base: CommitId,
    pub capture: CommitId,
    pub flaw: Option<Flaw>,
    pub kind: ChangeKind,
    /// True once the fixers have had their turn.
    #[serde(default)]
    pub is_fixed: bool,
    /// The conflicts that its worker was given and has left. While there are any, it cannot land.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unresolved: Vec<Conflict>,
    /// What its worker has dropped of other people's edits, when it was carried onto those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Dropped>,
    /// The last of the commits that its workers have made or merged. A branch keeps those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub heads: Vec<CommitId>,
    /// The commits of a base branch that those have taken in, by a merge or a rebase.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream: Vec<CommitId>,
    /// The other commits that they have merged, and that were the user's and not pushed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub borrowed: Vec<CommitId>,
    /// True if its base is known to have been on the remote.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_public: bool,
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
            kind,
            is_fixed: false,
            unresolved: Vec::new(),
            dropped: Vec::new(),
            heads: Vec::new(),
            upstream: Vec::new(),
            borrowed: Vec::new(),
            is_public: false,
        }
    }

    /// The base with what comes from upstream. What differs from this is the worker's own doing.
    pub fn own_base(&self, repo: &Repo) -> Result<CommitId> {
        repo.with_upstream(&self.base, &self.upstream)
    }

    /// Whether it is a base branch that is to be merged, and nobody has worked on it yet.
    pub fn is_only_upstream(&self) -> bool {
        self.heads == std::slice::from_ref(&self.capture)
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
    Ref {
        name: RefName,
        start: CommitId,
        /// If the ref tracks a branch of a remote, a landing is a push to that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        remote: Option<RemoteBranch>,
    },
}

impl Target {
    pub fn mode(&self) -> Land {
        match self {
            Self::Files => Land::Files,
            Self::Commit => Land::Commit,
            Self::Ref { remote: None, .. } => Land::Branch,
            Self::Ref { .. } => Land::Pr,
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

    /// The branch that has got its commit, be that here or on the remote.
    pub fn branch_name(&self) -> Option<String> {
        match &self.target {
            Target::Files => None,
            Target::Ref { remote: Some(it), .. } => Some(it.branch.clone()),
            _ => self.branch.as_ref()?.branch_name().map(Into::into),
        }
    }

    pub fn sides(&self, repo: &Repo) -> Result<[TreeId; 2]> {
        Ok([repo.tree_of(&self.before)?, repo.tree_of(&self.after)?])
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
