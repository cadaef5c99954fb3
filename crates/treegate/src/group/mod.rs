//! Runs that belong together: the steps of a pipeline, or the attempts of `--best-of`.
//!
//! Each kind says which runs to make, and one scheduler makes them. To other processes a group is
//! like one run: it has an id, a record in the history, and a mailbox.

mod best_of;
mod contest;
mod lineage;
mod live_group;
mod pipeline;
mod record;
mod schedule;
mod whole;

pub(crate) use best_of::run_best_of;
pub use best_of::{BestOf, BestOfReport};
pub use pipeline::{Pipeline, PipelineReport, PipelineStep, PlannedStep, pipeline_schema};
pub(crate) use pipeline::{plan_pipeline, run_pipeline};
pub(crate) use record::{find, find_group};
pub(crate) use whole::{change_of, undo};
