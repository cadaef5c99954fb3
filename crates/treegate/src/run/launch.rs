//! Starting a worker's program in its slot, fenced or confined.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::working::Working;
use super::{handover, inquiry};
use crate::cancel::CancelToken;
use crate::error::{Context, Error, Result};
use crate::fs::{self, Dir};
use crate::path::RepoPath;
use crate::pool::Allowance;
use crate::process::{Exit, Log, Streams};
use crate::sandbox::{Launch, Policy};
use crate::worktree::python_variables;

pub(super) struct Program<'a> {
    pub argv: &'a [OsString],
    /// The step's own variables take precedence over these.
    pub env: Vec<(String, OsString)>,
    pub streams: Streams<'a>,
    /// What it may see beyond the usual.
    pub rules: Policy,
    pub timeout: Option<Duration>,
    pub cancel: &'a CancelToken,
}

pub(super) fn launch(working: &Working, program: Program<'_>) -> Result<Exit> {
    let (run, lease) = (&working.run, working.lease());
    let Program { argv, mut env, streams, rules, timeout, cancel } = program;
    let subfolder = run.spec.subfolder.as_ref().unwrap_or(&run.runtime.subfolder);
    if !lease.may_have_folder(subfolder) {
        Dir::open(lease.path())?.descend_creating(&RepoPath::from_path(subfolder))?;
    }
    let dir: PathBuf = working.root().join(subfolder).components().collect();
    env.extend(environment(working)?);
    // Inside the fence, a missing program would show only as a failure of bubblewrap.
    let own_path = env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
    let is_found = which::which_in(&argv[0], own_path.or(std::env::var_os("PATH")), &dir).is_ok();
    let may_be_in_slot = run.confinement.is_some() && argv[0].as_encoded_bytes().contains(&b'/');
    if !is_found && !may_be_in_slot {
        return Err(Error::worker_failed(format!(
            "there is no program `{}` that can be run",
            argv[0].display()
        )));
    }

    let limits = lease.limits(timeout, cancel);
    let launch = Launch {
        argv,
        dir: &dir,
        env: &env,
        secrets: &run.config.sandbox.secrets,
        streams,
        limits,
    };
    let exit = inquiry::answering(working, || match (&run.confinement, run.slots.extras()) {
        (Some(fence), Some(extras)) => {
            let (settings, backends, logs) =
                (&run.config.sandbox, &run.runtime.backends, &run.slots.logs);
            lease.run_worker(launch, Allowance { fence, settings, extras, backends, logs, rules })
        }
        (Some(_), None) => Err(Error::worktree(lease.path(), "the slot is not ready")),
        (None, _) => Ok(lease.confinement(run.fence()).run(&launch, |policy| {
            policy.add(rules);
            Ok(())
        })),
    })?;
    let exit = exit.at("run", &argv[0]).map_err(Error::worker_failed)?;
    if exit == Exit::Code(0) { handover::collect(working).map(|()| exit) } else { Ok(exit) }
}

/// The log for the output of this attempt.
pub(super) fn open_log(working: &Working) -> Result<Log<'_>> {
    let run = &working.run;
    fs::own_dir(&run.slots.logs)?;
    Log::create(&run.runtime.site.worker_log(run.id(), working.attempt), run.events())
}

/// The error for a program that did not succeed.
pub(super) fn failure_of(working: &Working, exit: Exit, output: &str) -> Error {
    match exit {
        Exit::Cancelled => Error::interrupted(),
        Exit::TimedOut => {
            let timeout = working.run.spec.step.timeout.unwrap_or_default();
            Error::worker_failed(format!(
                "it timed out after {}",
                humantime::format_duration(timeout)
            ))
        }
        exit => Error::worker_failed(format!("it {exit}\n{output}").trim_end()),
    }
}

/// What a program gets on top of the user's environment.
fn environment(working: &Working) -> Result<Vec<(String, OsString)>> {
    let (run, lease) = (&working.run, working.lease());
    let own = run.spec.step.env.iter().map(|(name, value)| (name.clone(), value.into()));
    let mut env = Vec::new();
    if run.confinement.is_none() {
        let (guarded, file) =
            (lease.confinement(run.fence()).guarded_branches()?, lease.dir().join("gitconfig"));
        env = python_variables(&run.repo().work_tree, lease.path());
        env.push(run.repo().settings_for_worker(lease.registration(), &guarded, &file)?);
    }
    env.extend(own.chain(run.slots.variables.clone()).chain(lease.variables(working.root())?));
    env.push(inquiry::variable(lease));
    env.extend(handover::provide(working)?);
    if let Some(feedback) = &working.feedback {
        let file = lease.tmp().join("feedback.txt");
        fs::own_dir(&lease.tmp())?;
        fs::replace(&file, feedback.as_bytes())?;
        env.push(("TREEGATE_FEEDBACK".to_owned(), file.into()));
    }
    Ok(env)
}
