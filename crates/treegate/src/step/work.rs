//! Stage 4: the worker, and its further attempts.

use std::ffi::OsString;
use std::time::Instant;

use super::watchdog::Watchdog;
use super::{StepContext, WorkerOutput};
use crate::error::{Context, Error, Result, WorkerError};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::fs::{self, Dir};
use crate::path::RepoPath;
use crate::process::{Exit, Log, Streams};
use crate::report::{Outcome, Report};
use crate::sandbox::Launch;
use crate::snapshot::Writer;

/// How much of a failed gate's output the next attempt is given.
const FEEDBACK_LIMIT: usize = 32 << 10;

impl StepContext {
    pub(crate) fn run_closure(
        self,
        mut worker: impl FnMut(&Self) -> Result<serde_json::Value, WorkerError>,
    ) -> Result<Report> {
        self.run_attempts(false, |context| {
            let value = worker(context);
            context.run.cancel().check()?;
            context.run.record().report.value = value.map_err(Error::worker_failed)?;
            if context.is_late() { Err(context.timed_out()) } else { Ok(()) }
        })
    }

    pub(crate) fn run_command(self, argv: &[OsString]) -> Result<Report> {
        let fenced = self.run.fence().is_some();
        self.run_attempts(fenced, |context| context.launch(argv))
    }

    fn run_attempts(
        mut self,
        fenced: bool,
        mut worker: impl FnMut(&Self) -> Result<()>,
    ) -> Result<Report> {
        self.run.record().report.fenced = fenced;
        self.writer = if fenced { Writer::Mounted } else { Writer::Anyone };
        let mut attempt = 1;
        loop {
            let may_retry = attempt <= self.run.step.retries;
            self.run.record().report.attempts = attempt;
            let result = self.attempt(fenced, &mut worker, may_retry);
            let prepared = match &result {
                Err(error @ (Error::GateFailed { .. } | Error::Conflict { .. })) if may_retry => {
                    attempt += 1;
                    self.prepare_retry(error, attempt)
                }
                _ => return self.finish(result),
            };
            if let Err(error) = prepared {
                return self.finish(Err(error));
            }
        }
    }

    fn attempt(
        &mut self,
        fenced: bool,
        worker: &mut impl FnMut(&Self) -> Result<()>,
        may_retry: bool,
    ) -> Result<Outcome> {
        let watchdog = Watchdog::start(&self.run.engine.site.repo, fenced);
        self.deadline =
            self.run.step.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let worked = stage(&self.run, Stage::Work, || worker(self));
        if let Some(bench) = &self.bench {
            // Saving the work matters more than any warning.
            let _ = watchdog.report(&self.run, bench.lease.registration());
        }
        let work = self.capture()?;
        worked?;
        self.hand_in(&work, may_retry)
    }

    fn prepare_retry(&mut self, error: &Error, attempt: u32) -> Result<()> {
        self.run.emit(EventKind::Retry { attempt, reason: error.to_string() });
        let gates = std::mem::take(&mut self.run.record().report.gates);
        self.run.record().report.clashes_with = None;
        let Error::GateFailed { output, .. } = error else {
            self.feedback =
                Some(format!("{error}\nYou are starting again from the latest files.\n"));
            return self.set_up();
        };
        let log = gates.iter().find(|gate| gate.blocks()).and_then(|gate| gate.log.as_ref());
        let longer = log.and_then(|log| {
            Log::open(log.as_ref(), &self.run).and_then(|log| log.ends(FEEDBACK_LIMIT)).ok()
        });
        self.feedback =
            Some(format!("{error}. Its output:\n\n{}", longer.as_ref().unwrap_or(output)));
        self.resume_work()
    }

    fn launch(&self, argv: &[OsString]) -> Result<()> {
        let run = &self.run;
        let lease = &self.bench.as_ref().ok_or_else(Error::interrupted)?.lease;
        let subfolder = RepoPath::from_path(&run.engine.subfolder);
        Dir::open(lease.path())?.descend_creating(&subfolder)?;
        let dir =
            lease.path().join(&run.engine.subfolder).components().collect::<std::path::PathBuf>();

        let named = run.step.env.iter().cloned().chain(run.variables());
        let mut env: Vec<_> = named
            .map(|(name, value)| (name, OsString::from(value)))
            .chain(lease.variables()?)
            .collect();
        if let Some(feedback) = &self.feedback {
            let file = lease.tmp().join("feedback.txt");
            fs::own_dir(&lease.tmp())?;
            fs::replace(&file, feedback.as_bytes())?;
            env.push(("TREEGATE_FEEDBACK".to_owned(), file.into()));
        }
        let attempt = run.record().report.attempts;
        let create_log = || {
            fs::own_dir(&run.logs)
                .and_then(|()| Log::create(&run.logs.join(format!("worker-{attempt}.log")), run))
        };
        let log = (run.step.output == WorkerOutput::Log).then(create_log).transpose()?;
        let streams = match (&log, run.step.output) {
            (Some(log), _) => Streams::Log(log),
            (None, WorkerOutput::Stderr) => Streams::Stderr,
            (None, _) => Streams::Inherit,
        };
        let launch = Launch {
            argv,
            dir: &dir,
            env: &env,
            streams,
            limits: lease.limits(run.step.timeout, run.cancel()),
        };
        let search_path = env
            .iter()
            .rfind(|(name, _)| name == "PATH")
            .map(|(_, path)| path.clone())
            .or(std::env::var_os("PATH"));
        // Inside the fence a missing program would only show as bubblewrap's own failure.
        let exit = match which::which_in(&argv[0], search_path, &dir) {
            Ok(_) => lease
                .confinement(run.fence())
                .run(&launch)
                .at("run", &argv[0])
                .map_err(Error::worker_failed)?,
            Err(_) => {
                return Err(Error::worker_failed(format!(
                    "there is no program `{}` that can be run",
                    argv[0].display()
                )));
            }
        };
        let output = log.map(|log| log.excerpt()).transpose()?.unwrap_or_default();
        match exit {
            Exit::Code(0) => Ok(()),
            Exit::Cancelled => Err(Error::interrupted()),
            Exit::TimedOut => Err(self.timed_out()),
            exit => Err(Error::worker_failed(format!("it {exit}\n{output}").trim_end())),
        }
    }

    fn timed_out(&self) -> Error {
        Error::worker_failed(format!(
            "it timed out after {}",
            humantime::format_duration(self.run.step.timeout.unwrap_or_default())
        ))
    }
}
