//! Verdicts: `Vetted → Passed`. The gates run in a slot that no worker has written to.

mod affected;
mod artifacts;
mod cache;
mod command;
mod explain;
mod fix;
mod guard;
mod hooks;
mod judge;
mod line;
mod local;
mod memory;
mod mentions;
mod passed;
mod passes;
mod plans;
#[cfg(feature = "remote")]
mod remote;
mod test_results;
mod verdicts;
mod without_change;

pub(crate) use command::open_log;
pub(crate) use fix::fix;
pub(crate) use guard::try_new_tests;
pub(crate) use hooks::{CommitKind, Draft, run_hooks};
pub(crate) use judge::{Judge, Judging, Subject};
pub(crate) use passed::{Passed, PassedChange, WantedFor, pass};
pub(crate) use passes::Passes;
pub(crate) use plans::run_plans;
pub(crate) use without_change::{WithoutChange, without_change};
