//! Words for people. Colour is dropped when output is piped or `NO_COLOR` is set.

mod agent;
mod board;
mod long_text;
mod next;
mod outcome;
mod report;
mod stages;
mod streams;
mod text;

pub use agent::{attempts, comparison, cost};
pub use board::{Board, MAX_ROWS, tally};
pub use long_text::long_text;
pub use outcome::{is_private, outcome_style, outcome_word};
pub use report::{change_name, details, duration, early_verdict, optional_summary, summary};
pub use stages::{Stages, output_line, plain};
pub use streams::{print, say};
pub use text::{BAD, BOLD, DIM, GOOD, WARN, ago, clean, count, line, quote, short, table, time};
