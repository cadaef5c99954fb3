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

mod cancel;
mod config;
mod error;
mod event;
mod fs;
mod gate;
mod git;
mod history;
mod ids;
mod land;
mod named;
mod path;
mod pipeline;
mod pool;
mod process;
mod queue;
mod report;
mod sandbox;
mod site;
mod snapshot;
mod step;
mod truncate;
mod workspace;
mod worktree;

pub use cancel::CancelToken;
pub use config::{Backend, Gate, config_schema};
pub use error::{Error, Result, WorkerError};
pub use event::{Event, EventKind, Stage};
pub use ids::{CommitId, RunId, StepId};
pub use named::{Cleanup, IfExists, NewWorktree, Prune, Pruned, Removal, Worktree, WorktreeStatus};
pub use pipeline::{Pipeline, PipelineReport, PipelineStep, PlannedStep};
pub use pool::{PoolUsage, WorktreeEntry, WorktreeRegistry};
pub use process::Exit;
pub use report::{
    ChangeStatus, Failure, FileChange, GateReport, GateStatus, Land, Outcome, Report, Severity,
};
pub use sandbox::{Executor, Job};
pub use step::{Step, StepContext, WorkerOutput};
pub use truncate::truncate_output;
pub use workspace::{Diagnosis, Finding, Health, RunStatus, Status, Workspace, WorkspaceBuilder};
