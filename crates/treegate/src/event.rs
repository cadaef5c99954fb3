//! What a run tells its observer while it goes.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::ids::{RunId, StepId};
use crate::report::{GateReport, Outcome, Tally, words};

/// Something that happened in a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The run, if the event belongs to one.
    pub run: Option<RunId>,
    /// Its step.
    pub step: Option<StepId>,
    /// When it happened.
    #[serde(with = "humantime_serde")]
    pub time: SystemTime,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// What happened. The history keeps all but `Progress`, `Tally`, `Output`, `Activity` and `Feedback`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "callers read `gate` as a plain report")]
pub enum EventKind {
    /// The change has been pushed.
    #[non_exhaustive]
    Pushed {
        /// What the remote has printed.
        said: String,
    },
    /// The state of a pull request that is being followed has changed.
    #[non_exhaustive]
    PullRequest {
        /// How it stands now.
        pull_request: crate::report::PullRequest,
    },
    /// A stage began.
    #[non_exhaustive]
    StageStarted {
        /// Which.
        stage: Stage,
    },
    /// A stage ended.
    #[non_exhaustive]
    StageFinished {
        /// Which.
        stage: Stage,
        /// Whether it did its job.
        ok: bool,
        /// How long it took.
        duration_ms: u64,
    },
    /// A gate began.
    #[non_exhaustive]
    GateStarted {
        /// Its name.
        name: String,
    },
    /// The command of a gate or a fixer is about to start.
    #[non_exhaustive]
    LogStarted {
        /// The gate's name, or the fixer's.
        name: String,
        /// The file that gets its output.
        log: String,
    },
    /// A gate has its verdict.
    #[non_exhaustive]
    GateFinished {
        /// The verdict.
        gate: GateReport,
    },
    /// The worker is about to run again.
    #[non_exhaustive]
    Retry {
        /// The attempt that begins, from 2.
        attempt: u32,
        /// What went wrong in the one before.
        reason: String,
    },
    /// The worker is about to be told what went wrong before.
    #[non_exhaustive]
    Feedback {
        /// What it is told.
        text: String,
    },
    /// A large checkout has come this far.
    #[non_exhaustive]
    Progress {
        /// Roughly how many files are written.
        done: u64,
        /// How many there are.
        total: u64,
    },
    /// A pipeline has come this far.
    #[non_exhaustive]
    Tally {
        /// Its items, by what has become of them.
        #[serde(flatten)]
        tally: Tally,
    },
    /// The latest line of a logged command, a few times a second at most.
    #[non_exhaustive]
    Output {
        /// The line.
        line: String,
    },
    /// An agent has done or said something.
    #[non_exhaustive]
    Activity {
        /// What, in one short line.
        line: String,
    },
    /// An agent's terminal interface is about to take the terminal.
    InterfaceOpened,
    /// The proxy has kept a command from a host.
    #[non_exhaustive]
    Blocked {
        /// The entry of `hosts` that would allow it.
        host: String,
    },
    /// A port of the command that `exec` runs is on the user's loopback.
    #[non_exhaustive]
    Listening {
        /// The port, as the command knows it.
        port: u16,
        /// Where the user finds it, such as `localhost:3001`.
        address: String,
    },
    /// Something worth knowing that stops nothing.
    #[non_exhaustive]
    Warning {
        /// What.
        message: String,
    },
    /// The run ended.
    #[non_exhaustive]
    Finished {
        /// How.
        outcome: Outcome,
        /// Whether it is a step of an atomic pipeline. If such a step has `landed`, it is only on
        /// the pipeline's private tip so far.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        private_tip: bool,
        /// Whether it is an optional step of a pipeline, whose failure fails nothing.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        optional: bool,
    },
}

words!(
    /// A stage of a run.
    Stage {
        /// Reading the configuration and noting HEAD.
        Freeze = "freeze",
        /// Finding the files that the step starts from.
        Base = "base",
        /// Bringing a slot to the base.
        Lease = "lease",
        /// Running the `setup` command, or copying its result.
        Setup = "setup",
        /// Running the worker.
        Work = "work",
        /// Saving the worker's files.
        Capture = "capture",
        /// Waiting for other runs.
        Queue = "queue",
        /// Merging the change onto the tip.
        Merge = "merge",
        /// Checking the candidate's paths.
        Vet = "vet",
        /// Running the gates.
        Gate = "gate",
        /// Writing to the target.
        Land = "land",
        /// Giving the slots back.
        Release = "release",
        /// Running the fixers.
        Fix = "fix",
        /// Finding out whether a failed gate also fails without the change.
        Blame = "blame",
        /// Running the gates on other trees, to compare the tests before and after the change.
        Guard = "guard",
        /// Waiting until fewer than `max_workers` workers are running.
        Wait = "wait",
        /// Making generated files again, such as lock files.
        Generate = "generate",
        /// Waiting for the tasks that it comes after to land.
        After = "after",
        /// Waiting for an agent's usage limit to reset.
        Limit = "limit",
        /// Waiting for the user to say whether the conversation is to be opened again.
        Ask = "ask",
        /// Watching a pull request for checks, reviews and conflicts.
        Follow = "follow",
    }
);

pub(crate) type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

/// Where the lower modules send events, without knowing of runs or observers.
pub(crate) trait Emit: Sync {
    fn emit(&self, kind: EventKind);

    fn warn(&self, message: String) {
        self.emit(EventKind::Warning { message });
    }
}

/// Drops every event: for work that nobody waits for.
pub(crate) struct Quiet;

impl Emit for Quiet {
    fn emit(&self, _: EventKind) {}
}

/// Runs `work` between the start and the end of `stage`.
pub(crate) fn stage<T, E>(
    events: &dyn Emit,
    stage: Stage,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    events.emit(EventKind::StageStarted { stage });
    let started = std::time::Instant::now();
    let result = work();
    let duration_ms = started.elapsed().as_millis() as u64;
    events.emit(EventKind::StageFinished { stage, ok: result.is_ok(), duration_ms });
    result
}
