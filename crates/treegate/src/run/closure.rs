//! A closure of the library's caller as the worker.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::context::StepContext;
use super::frozen::Frozen;
use super::new_run::NewRun;
use super::path::attempts;
use super::worker::{Driver, failure_of};
use super::working::Working;
use crate::error::{Error, Result, WorkerError};
use crate::process::Exit;
use crate::report::Report;
use crate::runtime::Runtime;

/// If the `closure` panics, the run fails and its work is saved, and then the panic goes on.
pub(crate) fn execute_closure(
    runtime: &Arc<Runtime>,
    new: NewRun,
    closure: &mut dyn FnMut(&StepContext) -> Result<serde_json::Value, WorkerError>,
) -> Result<Report> {
    let run = Frozen::new(runtime, new)?;
    let mut panic = None;
    let mut call = |working: &Working| {
        let context = StepContext::lent(working);
        let value = catch_unwind(AssertUnwindSafe(|| closure(&context))).map_err(|payload| {
            panic = Some(payload);
            Error::worker_failed("it panicked")
        })?;
        run.cancel().check()?;
        run.recorder.worker_returned(value.map_err(Error::worker_failed)?);
        if context.is_late() { Err(failure_of(working, Exit::TimedOut, "")) } else { Ok(()) }
    };
    let result = super::publish::finish(&run, attempts(&run, Driver::Closure(&mut call), None));
    drop(run);
    panic.map_or(result, |payload| resume_unwind(payload))
}
