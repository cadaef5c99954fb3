//! Words for people. Colour is dropped when output is piped or `NO_COLOR` is set.

mod board;
mod report;
mod stages;
mod text;

pub use board::Board;
pub use report::{details, outcome_style, summary};
pub use stages::Stages;
pub use text::{BAD, BOLD, DIM, GOOD, WARN, ago, clean, count, line, print, quote, table, time};
