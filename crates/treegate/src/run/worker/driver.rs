//! Making one attempt, whatever the worker is.

use std::ffi::OsString;

use super::dialogue::Dialogue;
use super::exposure::{Exposure, exposure};
use super::launch::{failure_of, launch, open_log};
use super::watchdog::Watchdog;
use crate::config::Backend;
use crate::error::{Error, Result};
use crate::event::{EventKind, Stage, stage};
use crate::exec::Allowance;
use crate::process::{Exit, Log, Streams};
use crate::request::{Worker, WorkerOutput};
use crate::run::desk::Launch;
use crate::run::frozen::Frozen;
use crate::run::working::Working;

/// A request's worker, with what it carries from one attempt to the next.
pub(crate) enum Driver<'a> {
    Command(Vec<OsString>),
    Agent(Box<Dialogue>),
    Closure(&'a mut dyn FnMut(&Working) -> Result<()>),
}

impl Driver<'_> {
    /// For a worker that treegate starts.
    pub fn of(run: &Frozen) -> Result<Self> {
        match (run.request.worker(), &run.agent) {
            (Some(Worker::Command(words) | Worker::Lister(words)), _) => {
                Ok(Self::Command(words.argv()))
            }
            (Some(Worker::Shell), _) => Ok(Self::Command(users_shell())),
            (Some(Worker::Agent(assignment)), Some(agent)) => {
                Ok(Self::Agent(Box::new(Dialogue::begin(agent, assignment))))
            }
            _ => Err(Error::usage("the run has no worker that treegate can start")),
        }
    }

    pub fn run(&mut self, working: &mut Working) -> Result<()> {
        let run = working.run.clone();
        let is_fenced = !matches!(self, Self::Closure(..)) && !run.slots.fence().is(Backend::None);
        run.recorder.attempt_began(working.course.attempt, is_fenced);
        match exposure(&run).filter(|_| working.course.attempt == 1) {
            Some(Exposure::Chosen(reason)) => run.recorder.not_confined(reason),
            Some(Exposure::Forced(reason)) => {
                run.events().warn(reason.clone());
                run.recorder.not_confined(reason);
            }
            None => {}
        }
        // A confined worker can reach nothing that the watchdog guards.
        let watchdog = run.confinement.is_none().then(|| Watchdog::start(run.repo(), is_fenced));
        if let Some(text) = working.feedback.clone() {
            run.events().emit(EventKind::Feedback { text });
        }
        run.arrival().as_ref().inspect(|it| it.set_working(true));
        let worked = stage(run.events(), Stage::Work, || match self {
            Self::Command(argv) => run_command(working, argv),
            Self::Agent(dialogue) => {
                let spoken = dialogue.speak(working);
                working.course.cost = dialogue.cost();
                spoken.map(|summary| working.summary = summary)
            }
            Self::Closure(closure) => closure(working),
        });
        run.arrival().as_ref().inspect(|it| it.set_working(false));
        if let Some(watchdog) = watchdog {
            // Saving the work matters more than any warning.
            let _ = watchdog.report(&run, working.lease().registration());
        }
        worked
    }
}

fn users_shell() -> Vec<OsString> {
    let shell = std::env::var_os("SHELL").filter(|it| !it.is_empty()).unwrap_or("/bin/sh".into());
    // As a child it takes a process group of its own, so Ctrl-C at its prompt does not end the run.
    vec!["/bin/sh".into(), "-c".into(), "\"$0\"; exit".into(), shell]
}

fn run_command(working: &Working, argv: &[OsString]) -> Result<()> {
    let run = &working.run;
    let output = run.caller.output;
    let is_hidden = output == WorkerOutput::Log;
    let log = (is_hidden || run.caller.keep_output).then(|| open_log(working)).transpose()?;
    let streams = match &log {
        Some(log) if is_hidden => Streams::Log(log),
        copy => Streams::Shared { to_stderr: output == WorkerOutput::Stderr, copy: copy.as_ref() },
    };
    let command = Launch {
        argv: argv.to_vec(),
        variables: Vec::new(),
        own: Allowance::default(),
        complaints: &|| log.iter().flat_map(|it| it.ends(64 << 10)).collect(),
        streams,
        timeout: run.request.options.timeout,
        cancel: run.cancel(),
    };
    match launch(working, command)? {
        Exit::Code(0) => Ok(()),
        exit => {
            let output = log.as_ref().filter(|_| is_hidden).map(Log::excerpt).transpose()?;
            Err(failure_of(working, exit, &output.unwrap_or_default()))
        }
    }
}
