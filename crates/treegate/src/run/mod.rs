//! A run, from its request to its report. `path` shows the whole of it; the other files each make
//! one of its values.

mod capture;
mod carry;
mod change;
mod closure;
mod context;
mod desk;
mod destination;
mod dropped;
mod explain;
mod feedback;
mod fix;
mod frozen;
mod generate;
mod hooks;
mod leaks;
mod narrator;
mod new_run;
mod notify;
mod path;
mod preview;
mod queueing;
mod reclaim;
mod recorder;
mod restore;
mod retry;
mod review;
mod session;
mod settle;
mod slots;
mod trial;
mod worker;
mod working;

pub(crate) use carry::{Earlier, Resolver};
pub(crate) use closure::execute_closure;
pub use context::StepContext;
pub(crate) use destination::{Destination, NO_IDENTITY};
pub(crate) use feedback::about_run;
pub(crate) use new_run::{NewRun, Overseer};
pub(crate) use path::{check, execute, land_work, warm};
pub(crate) use preview::{Preview, preview};
pub(crate) use reclaim::reclaim;
pub(crate) use restore::{RECORD_LOST, restore_lost_records, restore_records};
pub(crate) use slots::Slots;
pub(crate) use worker::ask_for_check;
