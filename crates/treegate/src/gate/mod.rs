//! Verdicts: `Vetted → Passed`. The gates run in a slot that no worker has written to.

mod artifacts;
mod blame;
mod cache;
mod cold;
mod command;
mod explain;
mod fix;
mod hooks;
mod judge;
mod line;
mod local;
mod mentions;
mod passed;
#[cfg(feature = "remote")]
mod remote;

pub(crate) use blame::WithoutChange;
pub(crate) use cache::Passes;
pub(crate) use hooks::{CommitKind, Draft};
pub(crate) use judge::{Judge, Judging, Subject};
pub(crate) use passed::{Passed, PassedChange, pass};
