//! Starting a worker's program in its slot, fenced or confined.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::hints::tell_what_it_missed;
use super::{early_check, handover};
use crate::cancel::CancelToken;
use crate::config::Backend;
use crate::error::{Context, Error, Result};
use crate::exec::Allowance;
use crate::fs::{self, Dir};
use crate::pool::{Command, Grant, Rights, invoke};
use crate::process::{Exit, Log, Streams};
use crate::run::working::Working;
use crate::worktree::python_variables;

/// What a command or an agent says about one start of its program.
pub(super) struct Launch<'a> {
    pub argv: Vec<OsString>,
    /// The step's own variables take precedence over these.
    pub variables: Vec<(String, OsString)>,
    pub own: Allowance,
    /// Once it has ended: the part of its output that may tell what it has missed.
    pub complaints: &'a dyn Fn() -> String,
    pub streams: Streams<'a>,
    pub timeout: Option<Duration>,
    pub cancel: &'a CancelToken,
}

pub(super) fn launch(working: &Working, launch: Launch<'_>) -> Result<Exit> {
    let run = &working.run;
    let lease = working.lease();
    let Launch { argv, mut variables, own, complaints, streams, timeout, cancel } = launch;
    let subfolder = run.request.options.subfolder.clone().unwrap_or_default();
    if !lease.may_have_folder(subfolder.as_path()) {
        Dir::open(lease.path())?.descend_creating(&subfolder)?;
    }
    variables.extend(run_variables(working)?);
    let program = argv.first().cloned().unwrap_or_default();
    require_program(working, &program, &variables, subfolder.as_path())?;

    let with = working.preparation(cancel);
    let (sandbox, rights) = match &run.confinement {
        Some(sandbox) => (sandbox, Rights::Confined(Grant::for_worker(own, lease, &with).into())),
        None => (run.slots.fence(), Rights::Users(own.mounts)),
    };
    let command = Command {
        argv,
        dir: subfolder.as_path(),
        variables,
        rights,
        streams,
        timeout,
        trace: None,
    };
    let ran = early_check::answering(working, || invoke(lease, sandbox, command, &with))?;
    if run.confinement.is_some() {
        tell_what_it_missed(run, &ran, &complaints());
    }
    let exit = ran.exit.at("run", &program).map_err(Error::worker_failed)?;
    if exit == Exit::Code(0) {
        handover::collect(working)?;
    }
    Ok(exit)
}

/// In a sandbox, a missing program would show only as a failure of that.
fn require_program(
    working: &Working,
    program: &OsString,
    variables: &[(String, OsString)],
    subfolder: &Path,
) -> Result<()> {
    let own_path = variables.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
    let dir = working.lease().view().root.join(subfolder);
    let is_found = which::which_in(program, own_path.or(std::env::var_os("PATH")), dir).is_ok();
    let may_be_in_slot =
        working.run.confinement.is_some() && program.as_encoded_bytes().contains(&b'/');
    if is_found || may_be_in_slot {
        return Ok(());
    }
    Err(Error::worker_failed(format!(
        "there is no program `{}` that can be run",
        program.display()
    )))
}

/// The log for the output of this attempt.
pub(super) fn open_log(working: &Working) -> Result<Log<'_>> {
    let run = &working.run;
    fs::own_dir(&run.slots.logs)?;
    Log::create(
        &run.runtime.site.worker_log(run.id(), working.attempt),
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
    if run.confinement.is_none() {
        let has_fence = !run.slots.fence().is(Backend::None);
        let guarded = if has_fence { lease.fence().guarded_branches()? } else { Vec::new() };
        let file = lease.dir().join("gitconfig");
        variables = python_variables(&run.repo().work_tree, lease.path());
        variables.push(run.repo().settings_for_worker(lease.registration(), &guarded, &file)?);
    }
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
