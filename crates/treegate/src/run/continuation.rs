//! `continue` and `shell`: the request for a run whose worker goes on from an earlier run's work.

use std::ffi::OsString;

use super::carry::Earlier;
use super::replay::{following, require_ended};
use super::{RunSpec, Step, feedback};
use crate::error::{Error, Result};
use crate::git::RefName;
use crate::history::{RunRecord, Task};
use crate::report::{Land, Outcome};
use crate::runtime::Runtime;

/// For a worker that is a library's caller. It has the earlier run's gates and landing mode.
pub(crate) fn continuing(runtime: &Runtime, record: &RunRecord, step: &Step) -> Result<RunSpec> {
    let (report, site) = (&record.report, &runtime.site);
    require_ended(record)?;
    // The steps of an atomic pipeline have landed only on its private tip.
    let is_private = report.land == Land::Branch && report.branch.is_none();
    let is_done = matches!(report.outcome, Outcome::Landed | Outcome::Unchanged) && !is_private;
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
    let earlier = Some(Earlier { run: report.run.clone(), work, message, reason });
    Ok(RunSpec { earlier, undoes: spec.undoes.filter(|_| !is_done), ..spec })
}

/// For a command, which is the earlier run's own if `argv` is empty. What `step` leaves unsaid comes
/// from that run.
pub(crate) fn continuing_with(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    argv: Vec<OsString>,
) -> Result<(RunSpec, Vec<OsString>)> {
    let run = &record.report.run;
    let step = record.task.as_ref().map_or(step.clone(), |task| with_gates_of(task, step));
    let mut spec = continuing(runtime, record, &step)?;
    let Some(task) = &record.task else {
        let unknown = format!(
            "run {run} has no command on record; give one: treegate continue {run} -- COMMAND"
        );
        return if argv.is_empty() {
            Err(Error::usage(unknown))
        } else {
            Ok((spec.of_command(runtime, &argv), argv))
        };
    };
    let step = &mut spec.step;
    (step.timeout, step.retries) = (step.timeout.or(task.timeout), step.retries.or(task.retries));
    step.require_changes |= task.require_changes;
    step.confine = step.confine.or(task.confine.filter(|_| step.fence));
    step.env.splice(..0, task.env.iter().cloned());
    let is_same = argv.is_empty();
    if is_same {
        step.fence &= task.fence || step.confine == Some(true);
        spec.subfolder = Some(task.subfolder.to_path_buf());
    }
    let argv = if is_same { task.argv() } else { argv };
    let mut spec = spec.of_command(runtime, &argv);
    spec.task.iter_mut().for_each(|own| own.env = task.env.clone());
    Ok((spec, argv))
}

/// For the user's shell. The run keeps the earlier one's task, for whoever continues it in turn.
pub(crate) fn continuing_by_hand(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
) -> Result<(RunSpec, Vec<OsString>)> {
    let step = record.task.as_ref().map_or(step.clone(), |task| with_gates_of(task, step));
    let step = Step { confine: step.confine.or(Some(false)), ..step };
    let spec = RunSpec { takes_a_seat: false, ..continuing(runtime, record, &step)? };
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
