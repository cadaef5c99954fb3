//! One run as it goes: a line for each gate and for `setup`, and at a terminal a spinner that names
//! the stage. With `-v` every stage leaves a line.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use treegate::{Event, EventKind, GateReport, GateStatus, Severity, Stage, TestReport};

use super::{BAD, DIM, GOOD, WARN, clean, line, short, time};

const NAME_LIMIT: usize = 60;

pub struct Stages {
    is_verbose: bool,
    /// True if nothing but warnings is shown.
    is_quiet: bool,
    spinner: Mutex<Option<ProgressBar>>,
}

impl Stages {
    pub fn new(is_verbose: bool) -> Self {
        Self { is_verbose, is_quiet: false, spinner: Mutex::default() }
    }

    pub fn quiet() -> Self {
        Self { is_quiet: true, ..Self::new(false) }
    }

    pub fn show(&self, event: &Event) {
        match event.kind {
            EventKind::Warning { .. } => {}
            EventKind::LogStarted { .. } => return,
            _ if self.is_quiet => return,
            _ => {}
        }
        let mut spinner = self.spinner.lock().unwrap_or_else(PoisonError::into_inner);
        let detail = match &event.kind {
            EventKind::Progress { done, total, .. } => {
                Some(format!("checking out {done} of {total} files"))
            }
            EventKind::Output { line, .. } => Some(output_line(line)),
            _ => None,
        };
        if let Some(detail) = detail {
            spinner.iter().for_each(|spinner| spinner.set_message(detail.clone()));
            return;
        }
        spinner.take().inspect(ProgressBar::finish_and_clear);
        let is_routine = matches!(event.kind, EventKind::StageFinished { stage, .. } if !matches!(stage, Stage::Setup | Stage::Generate));
        if let Some(text) = describe(&event.kind).filter(|_| self.is_verbose || !is_routine) {
            super::say(&format!("{text}\n"));
        }
        *spinner = match &event.kind {
            // The terminal is the worker's, unless that is an agent.
            EventKind::StageStarted { stage: Stage::Work | Stage::Ask | Stage::Follow, .. } => None,
            EventKind::StageStarted { stage: Stage::Blame, .. } => {
                start_spinner("trying the gate without the change".to_owned())
            }
            EventKind::StageStarted { stage: Stage::Guard, .. } => {
                start_spinner("comparing the tests before and after the change".to_owned())
            }
            EventKind::StageStarted { stage: Stage::Wait, .. } => {
                start_spinner("waiting for another worker to end".to_owned())
            }
            EventKind::StageStarted { stage: Stage::After, .. } => {
                start_spinner("waiting for an earlier task to land".to_owned())
            }
            EventKind::StageStarted { stage, .. } => start_spinner(stage.to_string()),
            EventKind::Activity { .. } => start_spinner("working".to_owned()),
            EventKind::GateStarted { name, .. } => {
                start_spinner(format!("gate {}", short(name, NAME_LIMIT)))
            }
            _ => None,
        };
    }
}

fn start_spinner(label: String) -> Option<ProgressBar> {
    let spinner = Some(ProgressBar::new_spinner()).filter(|spinner| !spinner.is_hidden())?;
    spinner.set_style(
        ProgressStyle::with_template("  {spinner} {prefix:8} {elapsed:>6}  {wide_msg}").ok()?,
    );
    spinner.set_prefix(label);
    spinner.enable_steady_tick(Duration::from_millis(100));
    Some(spinner)
}

/// The line that an event leaves behind, if it leaves one.
pub fn describe(event: &EventKind) -> Option<String> {
    match event {
        // Each gate has its own line.
        EventKind::StageFinished {
            stage: Stage::Gate | Stage::Freeze | Stage::Release | Stage::Ask | Stage::Follow,
            ..
        } => None,
        EventKind::StageFinished { stage, ok, duration_ms, .. } => {
            let mark = if *ok { format!("{GOOD}✓{GOOD:#}") } else { format!("{BAD}✗{BAD:#}") };
            Some(format!("  {mark} {stage:8} {DIM}{:>6}{DIM:#}", time(*duration_ms)))
        }
        EventKind::GateFinished { gate, .. } => Some(gate_line(gate)),
        EventKind::Activity { line, .. } => Some(format!("  {DIM}· {}{DIM:#}", output_line(line))),
        EventKind::Retry { attempt, reason, .. } => {
            Some(format!("  {WARN}↻{WARN:#} attempt {attempt}, because {}", line(reason)))
        }
        EventKind::Warning { message, .. } => Some(warning(message)),
        EventKind::PullRequest { pull_request, .. } if pull_request.url.is_some() => {
            Some(format!("  {DIM}·{DIM:#} {}", super::pull_request_line(pull_request)))
        }
        _ => None,
    }
}

pub fn warning(message: &str) -> String {
    format!("{WARN}warning:{WARN:#} {}", clean(message))
}

/// A gate's verdict as one character.
pub fn gate_mark(gate: &GateReport) -> String {
    let (style, mark) = match gate.status {
        GateStatus::Passed | GateStatus::Cached => (GOOD, '✓'),
        GateStatus::Flaky => (WARN, '✓'),
        GateStatus::Skipped => (DIM, '-'),
        _ if gate.severity == Severity::Warning => (WARN, '!'),
        _ => (BAD, '✗'),
    };
    format!("{style}{mark}{style:#}")
}

pub fn gate_line(gate: &GateReport) -> String {
    let note = match gate.status {
        GateStatus::Cached => " (cached)".to_owned(),
        GateStatus::Flaky => " (flaky)".to_owned(),
        GateStatus::Skipped => {
            format!(" (skipped: {})", gate.reason.as_deref().unwrap_or_default())
        }
        _ if gate.sandbox.as_deref() == Some("remote") => " (remote)".to_owned(),
        _ => String::new(),
    };
    let tests = gate.tests.as_ref().map(|it| format!("  {}", test_counts(it))).unwrap_or_default();
    format!(
        "  {} gate     {DIM}{:>6}{DIM:#}  {}{DIM}{tests}{note}{DIM:#}",
        gate_mark(gate),
        time(gate.duration_ms),
        short(&gate.name, NAME_LIMIT)
    )
}

fn test_counts(tests: &TestReport) -> String {
    let others =
        [(tests.failed, "failed"), (tests.skipped, "skipped")].into_iter().filter(|it| it.0 > 0);
    let all = [(tests.passed, "passed")].into_iter().chain(others);
    all.map(|(number, word)| format!("{number} {word}")).collect::<Vec<_>>().join(", ")
}

/// A command's output without its colours.
pub fn plain(output: &str) -> String {
    clean(&anstream::adapter::strip_str(output).to_string())
}

/// A line of a log, or a part of one. A progress bar redraws its line, and only its last state is of interest.
pub fn output_piece(piece: &str) -> String {
    plain(piece.replace("\r\n", "\n").rsplit('\r').next().unwrap_or_default())
}

pub fn output_line(output: &str) -> String {
    line(&plain(output.rsplit('\r').next().unwrap_or_default()))
}
