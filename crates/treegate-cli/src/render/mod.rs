//! Words for people. Colour is dropped when output is piped or `NO_COLOR` is set.

mod board;
mod outcome;
mod report;
mod stages;
mod streams;
mod text;

pub use board::Board;
pub use outcome::{is_private, outcome_style, outcome_word};
pub use report::{details, optional_summary, summary};
pub use stages::Stages;
pub use streams::{print, say};
pub use text::{BAD, BOLD, DIM, GOOD, WARN, ago, clean, count, line, quote, table, time};
