//! The texts that a pane shows.

mod colours;
mod lines;
mod log;
mod patch;
mod summary;
mod words;

pub use log::Log;
pub use patch::{Patch, Quoted, Side};
pub use summary::summary;
