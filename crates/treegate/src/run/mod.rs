//! A run, from the request to the report. `path` shows the whole of it; the other files each make
//! one of its values.

mod blame;
mod capture;
mod clash;
mod context;
mod destination;
mod feedback;
mod find;
mod fix;
mod frozen;
mod path;
mod reclaim;
mod recorder;
mod replay;
mod restore;
mod slots;
mod spec;
mod step;
mod submit;
mod watchdog;
mod worker;
mod working;

pub use context::StepContext;
pub(crate) use destination::Destination;
pub(crate) use find::{find_run, latest_runs};
pub(crate) use path::{check, execute, land_work, warm};
pub(crate) use reclaim::reclaim;
pub(crate) use replay::{apply, merge, undo};
pub(crate) use restore::restore_lost_records;
pub(crate) use spec::{InPipeline, Race, RunSpec};
pub use step::{Step, WorkerOutput};
pub(crate) use worker::Worker;
