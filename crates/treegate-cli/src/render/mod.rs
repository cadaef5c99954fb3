//! Words for people. Colour is dropped when output is piped or `NO_COLOR` is set.

mod agent;
mod board;
mod long_text;
mod next;
mod outcome;
mod pull_request;
mod report;
mod stages;
mod streams;
mod tasks;
mod text;
mod worktree;

pub use agent::{account, attempts, comparison, cost, dollars};
pub use board::{Board, MAX_ROWS, tally};
pub use long_text::{Pieces, long_text};
pub use next::next_steps;
pub use outcome::{outcome_style, outcome_word};
pub use pull_request::pull_request_line;
pub use report::{
    change_name, changes, committed, details, dropped, duration, early_verdict, facts,
    message_sent, optional_summary, overlap, path_name, quoted, summary, verdict,
};
pub use stages::{Stages, gate_mark, output_line, output_piece, plain, warning};
pub use streams::{print, say};
pub use tasks::{ended_tasks, running_tasks, until};
pub use text::{
    BAD, BOLD, DIM, GOOD, WARN, ago, clean, count, decode, exact, line, quote, short, table, time,
};
pub use worktree::{WORKTREE_HEADING, branch_row, worktree_row};
