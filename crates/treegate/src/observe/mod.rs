//! Runs as any process sees them while they go on: waiting, stopping, their output and their files.

mod output;
mod progress;
mod wait;

pub use output::Output;
pub(crate) use output::{last_line, write_output};
pub use progress::Overlap;
pub(crate) use progress::{change_of, files_so_far, overlaps};
pub use wait::Wait;
pub(crate) use wait::{stop, wait};
