//! Runs as any process sees them while they go on: waiting, stopping, their output and their files.

mod output;
mod progress;
mod wait;

pub use output::Output;
pub(crate) use output::{last_line, write_output};
pub use progress::Overlap;
pub(crate) use progress::{files_so_far, overlaps};
pub use wait::Wait;
pub(crate) use wait::{stop, wait};

use crate::error::Result;
use crate::history::RunRecord;
use crate::pipeline::find_summary;
use crate::run::find_run;
use crate::runtime::Runtime;

/// The run that the user means, or the pipeline with that id.
pub(crate) fn find(runtime: &Runtime, run: &str) -> Result<RunRecord> {
    find_summary(&runtime.site, run)?.map_or_else(|| find_run(runtime, run), Ok)
}
