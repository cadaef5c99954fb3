//! `continue` and `shell`: the request for a run whose worker goes on from an earlier run's work.

use std::ffi::OsString;

use super::carry::{Earlier, Resolver};
use super::part::without_landed_parts;
use super::replay::{following, require_ended};
use super::{Prompt, RunSpec, Step, feedback};
use crate::error::{Error, Result};
use crate::git::RefName;
use crate::history::{RunRecord, Task};
use crate::report::Land;
use crate::runtime::Runtime;

/// For a worker that is a library's caller. It has the earlier run's gates and landing mode.
pub(crate) fn continuing(runtime: &Runtime, record: &RunRecord, step: &Step) -> Result<RunSpec> {
    let (report, site) = (&record.report, &runtime.site);
    require_ended(record)?;
    // The steps of an atomic pipeline have landed only on its private tip.
    let is_done = report.has_succeeded() && !report.is_private();
    let work = record.work.clone().filter(|_| !is_done);
    let name = RefName::run(&report.run);
    if work.is_some() && site.repo.find(&name)?.is_none() {
        return Err(Error::refused(format!(
            "the work of run {} is gone, because {name} was pruned or deleted; start again with `treegate run`",
            report.run
        )));
    }
    let mut step = Step { from: None, ..step.clone() };
    if report.land == Land::None && step.branch.is_none() && work.is_some() && report.attempts > 0 {
        step.land.get_or_insert(Land::None);
    }
    let spec = following(runtime, record, &step)?;
    let (reason, message) =
        (feedback::about_run(site, report), record.message.clone().filter(|_| !is_done));
    let work = work.map(|it| without_landed_parts(site, record, it)).transpose()?;
    let earlier = Some(Earlier {
        run: report.run.clone(),
        work,
        message,
        reason,
        resolver: Resolver::Worker,
    });
    Ok(RunSpec { earlier, undoes: spec.undoes.filter(|_| !is_done), ..spec })
}

/// For a command. If `argv` is empty, the worker is the earlier run's own, whose command comes back.
pub(crate) fn continuing_with(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    argv: Vec<OsString>,
) -> Result<(RunSpec, Vec<OsString>)> {
    let (run, spec) =
        (&record.report.run, with_options_of(runtime, record, step, argv.is_empty())?);
    let (spec, argv) = match &record.task {
        _ if !argv.is_empty() => {
            (spec.resolved_by(Resolver::User).of_command(runtime, &argv), argv)
        }
        Some(Task { assignment: Some(same), .. }) => {
            (spec.of_assignment(runtime, same.clone()), argv)
        }
        Some(task) => {
            (spec.resolved_by(Resolver::Rerun).of_command(runtime, &task.argv()), task.argv())
        }
        None => {
            return Err(Error::usage(format!(
                "run {run} has no command on record; give one: treegate continue {run} -- COMMAND"
            )));
        }
    };
    Ok((with_variables_of(record, spec), argv))
}

/// For an agent. If the earlier run had the same one, the `prompt` goes into its conversation.
pub(crate) fn continuing_with_prompt(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    prompt: &Prompt,
) -> Result<RunSpec> {
    let earlier = record.task.as_ref().and_then(|task| task.assignment.clone());
    let spec = with_options_of(runtime, record, step, earlier.is_some())?;
    Ok(with_variables_of(record, spec.of_assignment(runtime, prompt.after(earlier)?)))
}

/// What `step` leaves unsaid comes from the earlier run. `is_same` is true if the worker is of the
/// same kind as that run's.
fn with_options_of(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    is_same: bool,
) -> Result<RunSpec> {
    let Some(task) = &record.task else { return continuing(runtime, record, step) };
    let mut spec = continuing(runtime, record, &with_gates_of(task, step))?;
    let step = &mut spec.step;
    // An agent's retries are a default that a command does not have.
    let retries = task.retries.filter(|_| is_same || task.assignment.is_none());
    (step.timeout, step.retries) = (step.timeout.or(task.timeout), step.retries.or(retries));
    step.message =
        step.message.take().or(task.message.clone().filter(|_| !record.report.has_succeeded()));
    step.require_changes |= task.require_changes;
    step.confine = step.confine.or(task.confine.filter(|it| step.fence && (*it || is_same)));
    step.env.splice(..0, task.env.iter().cloned());
    if is_same {
        step.fence &= task.fence || step.confine == Some(true);
        spec.subfolder = Some(task.subfolder.to_path_buf());
    }
    Ok(spec)
}

/// Keeps on record the variables that the earlier run had from a pipeline's file.
fn with_variables_of(record: &RunRecord, mut spec: RunSpec) -> RunSpec {
    spec.task.iter_mut().zip(&record.task).for_each(|(own, earlier)| own.env = earlier.env.clone());
    spec
}

/// For the user's shell. The run keeps the earlier one's task, for whoever continues it in turn.
pub(crate) fn continuing_by_hand(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
) -> Result<(RunSpec, Vec<OsString>)> {
    let step = record.task.as_ref().map_or(step.clone(), |task| with_gates_of(task, step));
    // Work that was held has now been looked at, so it is to land.
    let is_held = record.report.land == Land::None && step.branch.is_none();
    let usual = if runtime.config()?.land == Land::Commit { Land::Commit } else { Land::Files };
    let land = step.land.or(is_held.then_some(usual));
    let step = Step { confine: step.confine.or(Some(false)), land, ..step };
    let spec = RunSpec {
        takes_a_seat: false,
        ..continuing(runtime, record, &step)?.resolved_by(Resolver::User)
    };
    let spec = if record.report.has_succeeded() { spec } else { spec.releasing(record) };
    let shell = std::env::var_os("SHELL").filter(|it| !it.is_empty()).unwrap_or("/bin/sh".into());
    // As a child it takes a process group of its own, so Ctrl-C at its prompt does not end the run.
    Ok((spec, vec!["/bin/sh".into(), "-c".into(), "\"$0\"; exit".into(), shell]))
}

fn with_gates_of(task: &Task, step: &Step) -> Step {
    Step {
        only: if step.only.is_empty() && !step.no_gates { &task.only } else { &step.only }.clone(),
        keep_going: step.keep_going || task.keep_going,
        sandbox: step.sandbox.or(task.sandbox),
        ..step.clone()
    }
}
