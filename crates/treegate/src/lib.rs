//! Run a step in its own git worktree, check the result with sandboxed gates, and only then put it
//! in the checkout, whole or not at all.
//!
//! ```no_run
//! use treegate::{Gate, Step, Workspace};
//!
//! let workspace = Workspace::open(".")?;
//! let step = Step::new("add-notes").gate(Gate::shell("test", "cargo test"));
//! let report = workspace.execute_step(&step, |ctx| {
//!     std::fs::write(ctx.worktree_path().join("NOTES.md"), "hello")?;
//!     Ok(serde_json::json!({"tokens": 812}))
//! })?;
//! println!("{} {}", report.run, report.outcome);
//! # Ok::<(), treegate::Error>(())
//! ```
//!
//! Calls block, and a [`CancelToken`] stops them. The library prints nothing and installs no signal
//! handler; [`WorkspaceBuilder::observer`] tells of progress. Start at [`Workspace`].

// They are `pub(crate)` so that the documentation tests of `Passed` can import them.
pub(crate) mod action;
pub(crate) mod agent;
pub(crate) mod beside;
pub(crate) mod cancel;
pub(crate) mod candidate;
pub(crate) mod config;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod exec;
pub(crate) mod forge;
pub(crate) mod fs;
pub(crate) mod gate;
pub(crate) mod git;
pub(crate) mod group;
pub(crate) mod guard;
pub(crate) mod history;
pub(crate) mod ids;
pub(crate) mod land;
pub(crate) mod live;
pub(crate) mod named;
pub(crate) mod net;
pub(crate) mod observe;
pub(crate) mod path;
pub(crate) mod periodic;
pub(crate) mod plan;
pub(crate) mod pool;
pub(crate) mod process;
pub(crate) mod project;
pub(crate) mod queue;
#[cfg_attr(not(feature = "remote"), path = "no_remote.rs")]
pub(crate) mod remote;
pub(crate) mod report;
pub(crate) mod request;
pub(crate) mod results;
pub(crate) mod run;
pub(crate) mod runtime;
pub(crate) mod sandbox;
pub(crate) mod secret;
pub(crate) mod shell;
pub(crate) mod site;
pub(crate) mod snapshot;
pub(crate) mod truncate;
pub(crate) mod warm;
pub(crate) mod workspace;
pub(crate) mod worktree;

pub use action::{Action, NextAction, Obstacle, Purpose};
pub use cancel::CancelToken;
pub use config::{Backend, Gate, config_schema};
pub use error::{Error, Result, WorkerError};
pub use event::{Event, EventKind, Stage};
pub use group::{
    BestOf, BestOfReport, Pipeline, PipelineReport, PipelineStep, PlannedStep, pipeline_schema,
};
pub use ids::{CommitId, RunId, StepId};
pub use named::{
    BranchStatus, Cleanup, IfExists, NewWorktree, Prune, Pruned, Removal, Worktree, WorktreeStatus,
};
pub use observe::{Output, Overlap, Wait};
pub use pool::{PoolUsage, WorktreeEntry, WorktreeRegistry};
pub use process::{Exit, find_failure};
pub use report::{
    AgentReport, ChangeStatus, ConflictReport, Failure, FailureCause, FileChange, FileStat,
    FixerReport, FlakyGate, GateReport, GateStatus, Hunk, Land, NewTests, Outcome, Pick,
    PullRequest, PullRequestState, Report, ReviewFinding, RunKind, Severity, Tally, TestReport,
    report_schema,
};
pub use request::{Prompt, Step, Talk, WorkerOutput};
pub use run::StepContext;
pub use sandbox::{Barrier, Executor, Job, Probe};
pub use truncate::truncate_output;
pub use workspace::{
    Change, Diagnosis, Filter, Finding, Health, Revision, RunStatus, Started, Status, TaskState,
    TaskStatus, Workspace, WorkspaceBuilder,
};
