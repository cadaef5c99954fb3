//! Starting a worker's program in its slot, fenced or confined.

use std::ffi::OsString;

use super::hints::tell_what_it_missed;
use super::{early_check, handover};
use crate::error::{Context, Error, Result};
use crate::fs;
use crate::process::{Exit, Log};
use crate::run::desk::Launch;
use crate::run::working::Working;
use crate::sandbox::distrust_hint;

pub(super) fn launch(working: &Working, launch: Launch<'_>) -> Result<Exit> {
    let run = &working.run;
    let program = launch.argv.first().cloned().unwrap_or_default();
    let complaints = launch.complaints;
    let variables = run_variables(working)?;
    let ran = early_check::answering(working, || working.desk().start(launch, variables))??;
    if run.confinement.is_some() {
        tell_what_it_missed(run, &ran, &complaints());
    }
    if !matches!(ran.exit, Ok(Exit::Code(0)))
        && let Some(hint) = distrust_hint(&complaints())
    {
        run.events().warn(hint.into());
    }
    let exit = ran.exit.at("run", &program).map_err(Error::worker_failed)?;
    if exit == Exit::Code(0) {
        handover::collect(working)?;
    }
    Ok(exit)
}

/// The log for the output of this attempt.
pub(super) fn open_log(working: &Working) -> Result<Log<'_>> {
    let run = &working.run;
    fs::own_dir(&run.slots.logs)?;
    Log::create(
        &run.runtime.site.worker_log(run.id(), working.course.attempt),
        run.events(),
        &run.slots.secrets,
    )
}

/// The error for a program that did not succeed.
pub(crate) fn failure_of(working: &Working, exit: Exit, output: &str) -> Error {
    match exit {
        Exit::Cancelled => Error::interrupted(),
        Exit::TimedOut => {
            let timeout =
                humantime::format_duration(working.run.request.options.timeout.unwrap_or_default());
            Error::worker_failed(format!("it timed out after {timeout}"))
        }
        exit => Error::worker_failed(format!("it {exit}\n{output}").trim_end()),
    }
}

fn run_variables(working: &Working) -> Result<Vec<(String, OsString)>> {
    let run = &working.run;
    let lease = working.lease();
    let mut variables = Vec::new();
    let own = run.request.options.variables.iter().chain(&run.request.options.env);
    variables.extend(own.map(|(name, value)| (name.clone(), value.into())));
    variables.extend(run.slots.variables.clone());
    variables.push(early_check::variable(lease));
    variables.extend(handover::provide(working)?);
    if let Some(feedback) = &working.feedback {
        let file = lease.put_in_tmp("feedback.txt", feedback.as_bytes())?;
        variables.push(("TREEGATE_FEEDBACK".to_owned(), file.into()));
    }
    Ok(variables)
}
