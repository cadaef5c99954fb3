//! Running a worker in its slot.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::dialogue::Dialogue;
use super::launch::{Program, failure_of, launch, open_log};
use super::watchdog::Watchdog;
use super::working::Working;
use super::{StepContext, WorkerOutput};
use crate::error::{Error, Result, WorkerError};
use crate::event::{EventKind, Stage, stage};
use crate::process::{Exit, Log, Streams};
use crate::sandbox::Policy;
use crate::snapshot::Writer;

type Closure<'a> = &'a mut dyn FnMut(&StepContext) -> Result<serde_json::Value, WorkerError>;
type Panic = Box<dyn std::any::Any + Send>;

/// What makes the change.
pub(crate) enum Worker<'a> {
    /// A program and its arguments.
    Command(&'a [OsString]),
    /// The agent that the request's task names. The dialogue begins with the first attempt.
    Agent(Option<Box<Dialogue>>),
    /// If the closure panics, the run fails and its work is saved. The panic is then left in
    /// `panic`, for the caller to resume.
    Closure { closure: Closure<'a>, panic: &'a mut Option<Panic> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkerKind {
    Command,
    Agent,
    /// A closure, or whoever holds a `StepContext`.
    Caller,
}

impl<'a> Worker<'a> {
    /// A task without a command is for an agent.
    pub fn of(argv: &'a [OsString]) -> Self {
        if argv.is_empty() { Self::Agent(None) } else { Self::Command(argv) }
    }

    pub(super) fn kind(&self) -> WorkerKind {
        match self {
            Self::Command(_) => WorkerKind::Command,
            Self::Agent(_) => WorkerKind::Agent,
            Self::Closure { .. } => WorkerKind::Caller,
        }
    }

    /// Makes one attempt.
    pub(super) fn run(&mut self, working: &mut Working) -> Result<()> {
        let run = working.run.clone();
        let fenced = self.kind() != WorkerKind::Caller && run.fence().is_some();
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
            Self::Command(argv) => run_command(working, argv),
            Self::Agent(dialogue) => {
                let begun =
                    dialogue.take().map_or_else(|| Dialogue::begin(&run).map(Box::new), Ok)?;
                dialogue.insert(begun).speak(working).map(|summary| working.summary = summary)
            }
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
    if context.is_late() { Err(failure_of(working, Exit::TimedOut, "")) } else { Ok(()) }
}

fn run_command(working: &Working, argv: &[OsString]) -> Result<()> {
    let (step, cancel) = (&working.run.spec.step, working.run.cancel());
    let is_hidden = step.output == WorkerOutput::Log;
    let log = (is_hidden || step.keep_output).then(|| open_log(working)).transpose()?;
    let streams = match &log {
        Some(log) if is_hidden => Streams::Log(log),
        copy => {
            Streams::Shared { to_stderr: step.output == WorkerOutput::Stderr, copy: copy.as_ref() }
        }
    };
    let program = Program {
        argv,
        env: Vec::new(),
        streams,
        rules: Policy::default(),
        timeout: step.timeout,
        cancel,
    };
    match launch(working, program)? {
        Exit::Code(0) => Ok(()),
        exit => {
            let output = log.as_ref().filter(|_| is_hidden).map(Log::excerpt).transpose()?;
            Err(failure_of(working, exit, &output.unwrap_or_default()))
        }
    }
}
