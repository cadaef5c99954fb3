//! What a pipeline is going to do, and what became of it.

use serde::Serialize;

use crate::ids::RunId;
use crate::pool::WorktreeRegistry;
use crate::report::{Outcome, Report, RunKind, Tally};

/// One run that a pipeline will make.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlannedStep {
    /// The step's id in the file.
    pub id: String,
    /// Its value of `each`.
    pub item: Option<String>,
    /// If its items are not known yet: the glob or the command that will give them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<String>,
    /// Its command, or its prompt.
    pub run: String,
    /// The steps that it waits for.
    pub needs: Vec<String>,
    /// The length of the longest chain of steps that it waits for.
    pub level: usize,
}

/// What became of a pipeline.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PipelineReport {
    /// The id to resume it by.
    pub run: RunId,
    /// It is always `pipeline`.
    pub kind: RunKind,
    /// That of the first step that failed and was not optional; else `held`, `landed` or `unchanged`.
    pub outcome: Outcome,
    /// Whether its steps landed on a private tip, to reach the checkout together or not at all.
    pub atomic: bool,
    /// How many of its items are done, have failed, are held and are left.
    pub progress: Tally,
    /// Every planned run, in the file's order.
    pub steps: Vec<PipelineStep>,
    /// The run that landed an atomic pipeline in the checkout, or failed to.
    pub landing: Option<Report>,
    /// Every worktree that its steps leased. All have been released.
    #[serde(skip)]
    pub worktrees: WorktreeRegistry,
}

/// What became of one planned run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PipelineStep {
    /// The step's id in the file.
    pub id: String,
    /// Its value of `each`.
    pub item: Option<String>,
    /// The same, one by one. With `batch` there can be several, and `item` has a line for each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<String>,
    /// Why it was not run this time, or why its run does not count.
    pub skipped: Option<String>,
    /// Whether its failure fails nothing.
    pub optional: bool,
    /// Whether it is a variant of a race that another one won.
    pub lost_race: bool,
    /// Its run; an earlier one if that had landed before a resume.
    #[serde(flatten)]
    pub report: Option<Report>,
}
