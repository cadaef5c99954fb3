//! Verdicts: `Vetted → Passed`. The gates run in a slot that no worker has written to.

mod cache;
mod command;
mod confine;
mod judge;
mod passed;

pub(crate) use cache::Passes;
pub(crate) use judge::Judge;
pub(crate) use passed::{Passed, PassedChange, pass};
