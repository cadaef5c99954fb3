//! Running a worker in its slot.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use super::watchdog::Watchdog;
use super::working::Working;
use super::{StepContext, WorkerOutput};
use crate::error::{Context, Error, Result, WorkerError};
use crate::event::{EventKind, Stage, stage};
use crate::fs::{self, Dir};
use crate::path::RepoPath;
use crate::pool::Allowance;
use crate::process::{Exit, Log, Streams};
use crate::sandbox::Launch;
use crate::snapshot::Writer;
use crate::worktree::python_variables;

type Closure<'a> = &'a mut dyn FnMut(&StepContext) -> Result<serde_json::Value, WorkerError>;
type Panic = Box<dyn std::any::Any + Send>;

/// What makes the change.
pub(crate) enum Worker<'a> {
    /// A program and its arguments.
    Command(&'a [OsString]),
    /// If the closure panics, the run fails and its work is saved. The panic is then left in
    /// `panic`, for the caller to resume.
    Closure { closure: Closure<'a>, panic: &'a mut Option<Panic> },
}

impl Worker<'_> {
    /// Makes one attempt.
    pub(super) fn run(&mut self, working: &mut Working) -> Result<()> {
        let run = working.run.clone();
        let fenced = matches!(self, Self::Command(_)) && run.fence().is_some();
        working.writer = if fenced { Writer::Mounted } else { Writer::Anyone };
        run.recorder.attempt_began(working.attempt, fenced);
        // A confined worker can reach nothing that the watchdog guards.
        let watchdog = run.confinement.is_none().then(|| Watchdog::start(run.repo(), fenced));
        working
            .feedback
            .clone()
            .into_iter()
            .for_each(|text| run.events().emit(EventKind::Feedback { text }));
        run.arrival().as_ref().inspect(|it| it.set_working(true));
        let worked = stage(run.events(), Stage::Work, || match self {
            Self::Command(argv) => launch(working, argv),
            Self::Closure { closure, panic } => call(working, closure, panic),
        });
        run.arrival().as_ref().inspect(|it| it.set_working(false));
        // Saving the work matters more than any warning.
        watchdog.map(|it| it.report(&run, working.lease().registration()));
        worked
    }
}

fn call(working: &Working, closure: Closure<'_>, panic: &mut Option<Panic>) -> Result<()> {
    let (run, context) = (&working.run, StepContext::lent(working));
    let value = catch_unwind(AssertUnwindSafe(|| closure(&context))).map_err(|payload| {
        *panic = Some(payload);
        Error::worker_failed("it panicked")
    })?;
    run.cancel().check()?;
    run.recorder.worker_returned(value.map_err(Error::worker_failed)?);
    if context.is_late() { Err(timed_out(working)) } else { Ok(()) }
}

fn launch(working: &Working, argv: &[OsString]) -> Result<()> {
    let (run, lease) = (&working.run, working.lease());
    let (step, subfolder) =
        (&run.spec.step, run.spec.subfolder.as_ref().unwrap_or(&run.runtime.subfolder));
    let checkout = &run.repo().work_tree;
    let root = if run.confinement.is_some() { checkout } else { lease.path() };
    if !lease.may_have_folder(subfolder) {
        Dir::open(lease.path())?.descend_creating(&RepoPath::from_path(subfolder))?;
    }
    let dir: PathBuf = root.join(subfolder).components().collect();
    let env = environment(working, root)?;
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

    let create_log = || {
        fs::own_dir(&run.slots.logs)?;
        Log::create(&run.runtime.site.worker_log(run.id(), working.attempt), run.events())
    };
    let is_hidden = step.output == WorkerOutput::Log;
    let log = (is_hidden || step.keep_output).then(create_log).transpose()?;
    let streams = match &log {
        Some(log) if is_hidden => Streams::Log(log),
        copy => {
            Streams::Shared { to_stderr: step.output == WorkerOutput::Stderr, copy: copy.as_ref() }
        }
    };
    let limits = lease.limits(step.timeout, run.cancel());
    let launch = Launch { argv, dir: &dir, env: &env, streams, limits };
    let exit = match (&run.confinement, run.slots.extras()) {
        (Some(fence), Some(extras)) => {
            let (settings, backends, logs) =
                (&run.config.sandbox, &run.runtime.backends, &run.slots.logs);
            lease.run_worker(launch, &Allowance { fence, settings, extras, backends, logs })?
        }
        (Some(_), None) => return Err(Error::worktree(lease.path(), "the slot is not ready")),
        (None, _) => lease.confinement(run.fence()).run(&launch),
    };
    let output =
        log.as_ref().filter(|_| is_hidden).map(Log::excerpt).transpose()?.unwrap_or_default();
    match exit.at("run", &argv[0]).map_err(Error::worker_failed)? {
        Exit::Code(0) => Ok(()),
        Exit::Cancelled => Err(Error::interrupted()),
        Exit::TimedOut => Err(timed_out(working)),
        exit => Err(Error::worker_failed(format!("it {exit}\n{output}").trim_end())),
    }
}

/// What a command gets on top of the user's environment.
/// It knows its slot as `root`.
fn environment(working: &Working, root: &Path) -> Result<Vec<(String, OsString)>> {
    let (run, lease) = (&working.run, working.lease());
    let own = run.spec.step.env.iter().map(|(name, value)| (name.clone(), value.into()));
    let mut env = Vec::new();
    if run.confinement.is_none() {
        let (guarded, file) =
            (lease.confinement(run.fence()).guarded_branches()?, lease.dir().join("gitconfig"));
        env = python_variables(&run.repo().work_tree, lease.path());
        env.push(run.repo().settings_for_worker(lease.registration(), &guarded, &file)?);
    }
    env.extend(own.chain(run.slots.variables.clone()).chain(lease.variables(root)?));
    if let Some(feedback) = &working.feedback {
        let file = lease.tmp().join("feedback.txt");
        fs::own_dir(&lease.tmp())?;
        fs::replace(&file, feedback.as_bytes())?;
        env.push(("TREEGATE_FEEDBACK".to_owned(), file.into()));
    }
    Ok(env)
}

fn timed_out(working: &Working) -> Error {
    let timeout = humantime::format_duration(working.run.spec.step.timeout.unwrap_or_default());
    Error::worker_failed(format!("it timed out after {timeout}"))
}
