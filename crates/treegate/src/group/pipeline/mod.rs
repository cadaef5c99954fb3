//! Pipelines: a graph of steps, each started as soon as what it needs has landed.

mod atomic;
mod definition;
mod file;
mod items;
mod ledger;
mod options;
mod portion;
mod report;
mod resumed;
mod start;
mod steps;

pub use file::pipeline_schema;
pub use options::Pipeline;
pub use report::{PipelineReport, PipelineStep, PlannedStep};
pub(crate) use start::{plan_pipeline, run_pipeline};
