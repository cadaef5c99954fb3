//! What a run did, in the form that the program prints as JSON and the history stores.

mod change;
mod gate;
mod pull_request;
mod test_report;

use std::time::SystemTime;

pub use change::{ChangeStatus, FileChange, FileStat};
pub use gate::{FixerReport, FlakyGate, GateReport, ReviewFinding};
pub use pull_request::{PullRequest, PullRequestState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use test_report::{NewTests, TestReport};

use crate::ids::{CommitId, RunId, StepId};

/// The account of one run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// The run's id.
    pub run: RunId,
    /// What it was asked to do.
    pub kind: RunKind,
    /// The step's name.
    pub step: StepId,
    /// How the run ended.
    pub outcome: Outcome,
    /// The root of the checkout that it was started in, which may be another worktree of the repository.
    #[serde(default)]
    pub checkout: String,
    /// The checkout's HEAD when the run began.
    pub original_head: CommitId,
    /// The ref that holds the step's work, once there is any.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    /// The repository that has that ref, for `git --git-dir`.
    #[serde(default)]
    pub store: String,
    /// What the step changed.
    pub changes: Vec<FileChange>,
    /// The gates of the last attempt, in the order that they ran.
    pub gates: Vec<GateReport>,
    /// The fixers that ran on the last attempt's work.
    #[serde(default)]
    pub fixers: Vec<FixerReport>,
    /// Where the change was to land.
    pub land: Land,
    /// The branch that it landed on, or was to.
    pub branch: Option<String>,
    /// The commit that the landing made.
    pub commit: Option<CommitId>,
    /// The pull request that has its change, or that it follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequest>,
    /// The backend that confined the gates. It is `remote` if any of them runs on a cluster.
    pub sandbox: Option<String>,
    /// Whether the worker ran inside the fence.
    pub fenced: bool,
    /// Whether the worker was confined.
    #[serde(default)]
    pub confined: bool,
    /// Why the worker was not fenced, or else why it was not confined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfined_because: Option<String>,
    /// The hosts that its commands asked for and were kept from, each as `--allow-host` takes it.
    #[serde(default)]
    pub blocked_hosts: Vec<String>,
    /// The hosts that `--allow-host` added for this run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_hosts: Vec<String>,
    /// Whether the gates were switched off for this run.
    pub no_gates: bool,
    /// True if the guard was switched off for this run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_guard: bool,
    /// How the tests that the change adds do without it, if it adds any and is guarded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_tests: Option<NewTests>,
    /// Whether the user let this run change protected paths.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_protected: bool,
    /// The reasons why it awaits the user's review.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_for: Vec<String>,
    /// The paths that those reasons are about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_paths: Vec<String>,
    /// Paths edited by hand while the gates ran, which the gates therefore did not see.
    pub ungated_paths: Vec<String>,
    /// The earlier run after which this change, good alone, fails its gates.
    pub clashes_with: Option<RunId>,
    /// The pipeline that it was part of.
    pub pipeline: Option<RunId>,
    /// True if the repository's commit hooks were switched off for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_verify: bool,
    /// The folder that has the worker's files, if they could not be saved in git.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    /// The run or the pipeline that it takes back.
    pub undoes: Option<RunId>,
    /// The run that has taken it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undone_by: Option<RunId>,
    /// The run that it continues or applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<RunId>,
    /// The worker's command line. A run that applies work, or opens a shell on it, has its parent's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The latest prompt, if the worker is an agent. As with `command`, it may be the parent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The agent that worked in this run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentReport>,
    /// True if its agent has answered and changed nothing while nobody was there. That puts it in the inbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_reply: bool,
    /// The runs whose tasks have to land before it starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<RunId>,
    /// While it waits for a usage limit to reset: when it will try again.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub waits_until: Option<SystemTime>,
    /// What it may cost in US dollars, together with the runs that it continues.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<f64>,
    /// If this stands for all the attempts of `--best-of`: how one is picked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pick: Option<Pick>,
    /// Where the change does not merge with its target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<ConflictReport>,
    /// If this stands for a whole pipeline: the latest run of each of its steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Report>,
    /// If this stands for a whole pipeline: how far that has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Tally>,
    /// How many times the worker ran. In the JSON of `do --best-of`, it is the reports of all the attempts.
    #[schemars(schema_with = "attempts_schema")]
    pub attempts: u32,
    /// What a closure worker returned.
    pub value: serde_json::Value,
    /// Things worth knowing that did not stop the run.
    pub warnings: Vec<String>,
    /// When the run began.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started: SystemTime,
    /// How long it took.
    pub duration_ms: u64,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

/// The JSON Schema of a run's report. Later versions may add fields and values.
pub fn report_schema() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::default().for_serialize();
    settings.into_generator().into_root_schema_for::<Report>().to_value()
}

fn attempts_schema(types: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"anyOf": [types.subschema_for::<u32>(), types.subschema_for::<Vec<Report>>()]})
}

impl Report {
    /// The report of a run that has only just begun.
    pub(crate) fn begun(run: RunId, kind: RunKind, step: StepId, original_head: CommitId) -> Self {
        Self {
            run,
            kind,
            step,
            outcome: Outcome::Running,
            checkout: String::new(),
            original_head,
            git_ref: None,
            store: String::new(),
            changes: Vec::new(),
            gates: Vec::new(),
            fixers: Vec::new(),
            land: Land::default(),
            branch: None,
            commit: None,
            pull_request: None,
            sandbox: None,
            fenced: false,
            confined: false,
            unconfined_because: None,
            blocked_hosts: Vec::new(),
            allowed_hosts: Vec::new(),
            no_gates: false,
            no_guard: false,
            new_tests: None,
            allow_protected: false,
            held_for: Vec::new(),
            held_paths: Vec::new(),
            progress: None,
            ungated_paths: Vec::new(),
            clashes_with: None,
            pipeline: None,
            no_verify: false,
            kept: None,
            undoes: None,
            undone_by: None,
            parent: None,
            command: Vec::new(),
            prompt: None,
            agent: None,
            awaits_reply: false,
            after: Vec::new(),
            waits_until: None,
            budget: None,
            pick: None,
            conflicts: Vec::new(),
            steps: Vec::new(),
            attempts: 0,
            value: serde_json::Value::Null,
            warnings: Vec::new(),
            started: SystemTime::now(),
            duration_ms: 0,
            error: None,
        }
    }

    /// Whether it stands for a whole pipeline, or for all the attempts of `--best-of`.
    pub fn is_group(&self) -> bool {
        matches!(self.kind, RunKind::Pipeline | RunKind::BestOf)
    }

    /// Whether nothing is left to be done about it.
    pub(crate) fn has_succeeded(&self) -> bool {
        matches!(self.outcome, Outcome::Landed | Outcome::Unchanged)
    }

    /// Whether it is a step of an atomic pipeline, which lands only on that one's private tip.
    pub fn is_private(&self) -> bool {
        self.land == Land::Branch && self.branch.is_none()
    }
}

/// How far a pipeline has come. It counts items, and a step without any as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tally {
    /// Those that have landed or changed nothing.
    pub done: usize,
    /// Those that have failed.
    pub failed: usize,
    /// Those that await the user's review.
    pub held: usize,
    /// All the others.
    pub left: usize,
}

macro_rules! words {
    ($(#[$attribute:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        /// The word that stands for it in JSON and TOML.
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}
pub(crate) use words;

words!(
    /// What a run was asked to do. A run that continues another is a `run` or a `do`, by its worker.
    #[derive(JsonSchema)]
    RunKind {
        /// A command, a shell or the library's caller makes the change.
        Run = "run",
        /// An agent makes the change.
        Do = "do",
        /// It lands saved work: an earlier run's, or all of an atomic pipeline's.
        Apply = "apply",
        /// It takes a landing back.
        Undo = "undo",
        /// It merges a branch.
        Merge = "merge",
        /// It runs the gates on the checkout's files.
        Check = "check",
        /// It gets slots ready.
        Warm = "warm",
        /// It stands for all the runs of a pipeline.
        Pipeline = "pipeline",
        /// It stands for all the attempts at one prompt.
        BestOf = "best_of",
        /// It follows a pull request. Each mend is a run of its own.
        Follow = "follow",
    }
);

words!(
    /// Where the cause of a failure lies, if not in the change alone.
    #[derive(JsonSchema)]
    FailureCause {
        /// In the rules or the protected paths, which `apply --allow-protected` lifts.
        Rules = "rules",
        /// In the target: the gate also fails without the change.
        Tip = "tip",
        /// In the build cluster, or in the way to it.
        Cluster = "cluster",
        /// In the task's budget, which is used up.
        Budget = "budget",
    }
);

words!(
    /// How a run ended.
    #[derive(JsonSchema)]
    Outcome {
        /// It has not ended yet.
        Running = "running",
        /// The change is in its target.
        Landed = "landed",
        /// The change is kept for `diff` and `apply`.
        Held = "held",
        /// The worker changed nothing, or the target already had the change.
        Unchanged = "unchanged",
        /// The environment failed, or the request was refused.
        Error = "error",
        /// The worker failed or timed out.
        WorkerFailed = "worker_failed",
        /// A gate failed.
        GateFailed = "gate_failed",
        /// The change does not merge with its target.
        Conflict = "conflict",
        /// The vetting refused the change.
        Rejected = "rejected",
        /// The run was cancelled or killed.
        Interrupted = "interrupted",
    }
);

words!(
    /// Where a change that passes goes.
    #[derive(Default, JsonSchema)]
    Land {
        /// The checkout's files change; its index and HEAD do not.
        #[default]
        Files = "files",
        /// One new commit on the current branch; the index and files follow.
        Commit = "commit",
        /// The worker's commits, and one for what it has not committed, on a branch of their own.
        Branch = "branch",
        /// Nowhere: the gates run and the change is held.
        None = "none",
        /// The same as for a branch, on top of the remote's base branch. It is pushed, and gets a pull request.
        Pr = "pr",
    }
);

impl Land {
    /// Whether the change goes to a branch that is not the checkout's.
    pub fn is_on_branch(self) -> bool {
        matches!(self, Self::Branch | Self::Pr)
    }
}

words!(
    /// A gate's verdict.
    #[derive(JsonSchema)]
    GateStatus {
        /// It exited 0.
        Passed = "passed",
        /// It exited otherwise, could not run, or changed a file that it was judging.
        Failed = "failed",
        /// It ran out of time.
        TimedOut = "timed_out",
        /// It did not run.
        Skipped = "skipped",
        /// It passed before on the same tree.
        Cached = "cached",
        /// It failed, and then passed when it was tried again.
        Flaky = "flaky",
    }
);

words!(
    /// What a gate's failure means.
    #[derive(Default, JsonSchema)]
    Severity {
        /// The change does not land.
        #[default]
        Error = "error",
        /// The failure is reported and blocks nothing.
        Warning = "warning",
    }
);

words!(
    /// Which of the attempts that pass is to land.
    #[derive(Default, JsonSchema)]
    Pick {
        /// The one that adds and removes the fewest lines, once all have ended.
        #[default]
        Smallest = "smallest",
        /// The first. The others are stopped.
        First = "first",
        /// None: all are held.
        None = "none",
    }
);

/// What an agent has told of its work in one run. Not every agent gives every part.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentReport {
    /// The name of its preset or its definition.
    pub name: String,
    /// The id by which it can resume the conversation.
    pub conversation: Option<String>,
    /// Its last answer.
    pub summary: Option<String>,
    /// The tokens that the model read and wrote, in all of the run's attempts.
    pub tokens: Option<u64>,
    /// What that cost in US dollars, by the agent's own estimate.
    pub cost: Option<f64>,
}

impl AgentReport {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), conversation: None, summary: None, tokens: None, cost: None }
    }
}

/// One path at which a change does not merge.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ConflictReport {
    /// The path, from the root of the checkout.
    pub path: String,
    /// What each side did to it.
    pub description: String,
    /// The first few stretches that both sides changed, with git's markers.
    pub hunks: Vec<Hunk>,
    /// The run that changed it first. It is `None` if the other side is an edit or a commit by hand.
    pub lost_to: Option<RunId>,
}

/// A stretch of a file that both sides of a merge have changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Hunk {
    /// Where it begins in the merged file, from 1.
    pub line: usize,
    /// Both versions between markers, in at most 1,000 bytes.
    pub text: String,
}

/// An error, as a report stores it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    /// See [`Error::kind`](crate::Error::kind).
    pub kind: String,
    /// What happened.
    pub message: String,
    /// Where its cause lies, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<FailureCause>,
}
