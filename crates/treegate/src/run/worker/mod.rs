//! Running a worker in its slot: a command, an agent or a closure.

mod brief;
mod dialogue;
mod driver;
mod early_check;
mod exposure;
mod handover;
mod hints;
mod launch;
mod watchdog;

pub(super) use driver::Driver;
pub(crate) use early_check::ask_for_check;
pub(super) use launch::failure_of;
