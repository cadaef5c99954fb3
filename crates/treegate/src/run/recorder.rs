//! A run's report and events. The run only writes to them: nothing reads them to decide what to do.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use super::RunSpec;
use super::notify::notify;
use crate::candidate::{Cause, Stop};
use crate::config::{Config, Program};
use crate::error::{Error, Result};
use crate::event::{Emit, Event, EventKind, Stage};
use crate::fs::Lock;
use crate::gate::Passed;
use crate::git::Head;
use crate::history::{Conversation, RunRecord, StoredGates, Work};
use crate::ids::{RunId, StepId};
use crate::land::Landed;
use crate::report::{
    AgentReport, ConflictReport, Failure, FixerReport, GateReport, Outcome, Report,
};
use crate::runtime::Runtime;

/// How a run ends when nothing has stopped it.
pub(super) enum Ending {
    Landed(Landed),
    /// The change has passed, and is not to land.
    Held(Box<Passed>),
    /// The work is saved without being gated.
    Saved,
    /// These gates have passed on the checkout's files.
    Checked(Vec<GateReport>),
    Unchanged,
}

pub(super) struct Recorder {
    runtime: Arc<Runtime>,
    run: RunId,
    step: StepId,
    record: Mutex<RunRecord>,
    /// The gates that are in none of the run's plans.
    left_out: Vec<GateReport>,
    /// True for a step of an atomic pipeline, which lands on that pipeline's private tip.
    is_private: bool,
    is_optional: bool,
    /// The run that leaves the inbox once this one has its work.
    decides: Option<RunId>,
    notifier: Option<Program>,
    /// While this is held, the run is alive.
    live: Mutex<Option<Lock>>,
    started: Instant,
}

impl Ending {
    pub fn checked(reports: Vec<GateReport>) -> Result<Self, Stop> {
        match reports.iter().any(GateReport::blocks) {
            true => Err(Stop::gate_failed(reports, None)),
            false => Ok(Self::Checked(reports)),
        }
    }
}

impl Recorder {
    pub fn begin(
        runtime: &Arc<Runtime>,
        (spec, config, head): (&RunSpec, &Config, &Head),
        report: Report,
        left_out: Vec<GateReport>,
        started: Instant,
    ) -> Result<Self> {
        let (site, run, pipeline) = (&runtime.site, report.run.clone(), spec.pipeline.as_ref());
        let record = RunRecord {
            gates: StoredGates::new(&spec.step.gates)?,
            message: spec.step.message.clone(),
            items: spec.selections().into_iter().filter_map(|it| it.item).collect(),
            pipeline_step: pipeline.map(|pipeline| pipeline.step.clone()),
            selections: spec.selections.clone(),
            task: spec.task.clone(),
            handover: spec.handover.clone(),
            scope: spec.step.scope.clone(),
            reviewed: spec.reviewed.clone(),
            undoes_runs: spec.undoes_runs.clone(),
            is_part: spec.is_part,
            process: Some(std::process::id()),
            began_on: Some(head.moving_ref()),
            ..RunRecord::new(Report { gates: left_out.clone(), ..report }, &site.repo)
        };
        let live = Mutex::new(Some(site.begin_run(&run)?));
        site.history.save(&record)?;
        let recorder = Self {
            runtime: runtime.clone(),
            step: spec.step.id.clone(),
            record: Mutex::new(record),
            is_private: spec.private_tip().is_some(),
            is_optional: pipeline.is_some_and(|pipeline| pipeline.optional),
            decides: spec.decides.clone(),
            notifier: runtime.notifier(config),
            run,
            left_out,
            live,
            started,
        };
        let duration_ms = started.elapsed().as_millis() as u64;
        recorder.emit(EventKind::StageFinished { stage: Stage::Freeze, ok: true, duration_ms });
        Ok(recorder)
    }

    pub fn run(&self) -> &RunId {
        &self.run
    }

    pub fn attempt_began(&self, number: u32, fenced: bool) {
        let report = &mut self.record().report;
        (report.attempts, report.fenced, report.gates) = (number, fenced, self.left_out.clone());
        report.fixers.clear();
        report.conflicts.clear();
    }

    pub fn worker_returned(&self, value: serde_json::Value) {
        self.record().report.value = value;
    }

    /// Stores what the agent has told so far, and how its conversation can be resumed.
    pub fn agent_answered(&self, report: AgentReport, conversation: Option<Conversation>) {
        let mut record = self.record();
        record.report.agent = Some(report);
        if let Some(assignment) = record.task.as_mut().and_then(|task| task.assignment.as_mut()) {
            assignment.conversation = conversation;
        }
        // The record is saved again with the work.
        let _ = self.runtime.site.history.save(&record);
    }

    /// Stores where the work is, and the message that a commit of it would have.
    pub fn work_saved(&self, work: &Work, message: Option<String>) -> Result<()> {
        let (site, mut record) = (&self.runtime.site, self.record());
        record.message = message;
        record.set_work(&site.repo, work.clone())?;
        site.history.save(&record)?;
        self.decides.iter().try_for_each(|run| site.history.decide(std::slice::from_ref(run)))
    }

    pub fn conflicts_found(&self, conflicts: Vec<ConflictReport>) {
        self.record().report.conflicts = conflicts;
    }

    pub fn fixers_ran(&self, reports: Vec<FixerReport>) {
        self.record().report.fixers = reports;
    }

    pub fn gates_ran(&self, reports: &[GateReport]) {
        self.record().report.gates = [reports, &self.left_out].concat();
    }

    /// Records how the run ended, and turns that into what the caller gets.
    pub fn finish(&self, result: Result<Ending, Stop>) -> Result<Report> {
        match result.map_err(|stop| self.note_stop(stop)) {
            Ok(ending) => Ok(self.end(self.note_ending(ending), None)),
            Err(None) => Ok(self.end(Outcome::Unchanged, None)),
            Err(Some(error)) => Err(self.fail(error)),
        }
    }

    /// Ends the run in `error`, and returns that with the report.
    pub fn fail(&self, error: Error) -> Error {
        let report = self.end(error.outcome(), Some(error.failure()));
        error.with_report(report)
    }

    fn end(&self, outcome: Outcome, failure: Option<Failure>) -> Report {
        {
            let report = &mut self.record().report;
            (report.outcome, report.error) = (outcome, failure);
            report.duration_ms = self.started.elapsed().as_millis() as u64;
        }
        let (private_tip, optional) = (self.is_private, self.is_optional);
        self.emit(EventKind::Finished { outcome, private_tip, optional });
        // What has happened stands even if it cannot be recorded. The lock file then stays behind,
        // and makes the next command complete the record.
        let (site, live) = (&self.runtime.site, lock(&self.live).take());
        let saved = site.history.save(&self.record());
        if let Err(error) =
            saved.and_then(|()| live.map_or(Ok(()), |it| site.end_run(&self.run, it)))
        {
            self.warn(format!("the run is not fully recorded: {error}"));
        }
        // The run is over by now, so the command can look at it, or continue it.
        let report = self.record().report.clone();
        let warning = self.notifier.as_ref().and_then(|program| notify(site, program, &report));
        warning.into_iter().for_each(|warning| self.warn(warning));
        self.record().report.clone()
    }

    fn note_ending(&self, ending: Ending) -> Outcome {
        match ending {
            Ending::Landed(landed) => {
                landed.landing().describe(&mut self.record().report);
                Outcome::Landed
            }
            Ending::Held(passed) => {
                self.gates_ran(passed.own().reports());
                let (holds, report) = (passed.own().vetted().holds(), &mut self.record().report);
                let paths: BTreeSet<_> = holds.iter().flat_map(|it| &it.paths).collect();
                report.held_for = holds.iter().map(|it| it.reason.clone()).collect();
                report.held_paths = paths.into_iter().map(ToString::to_string).collect();
                Outcome::Held
            }
            Ending::Checked(reports) => {
                self.gates_ran(&reports);
                Outcome::Unchanged
            }
            Ending::Saved => Outcome::Held,
            Ending::Unchanged => Outcome::Unchanged,
        }
    }

    fn note_stop(&self, stop: Stop) -> Option<Error> {
        if let Stop::GateFailed(failure) = &stop {
            self.gates_ran(&failure.reports);
            if let Some(Cause::Clash { run, .. }) = &failure.cause {
                self.record().report.clashes_with = Some(run.clone());
            }
        }
        stop.into_error()
    }

    fn record(&self) -> MutexGuard<'_, RunRecord> {
        lock(&self.record)
    }
}

impl Emit for Recorder {
    fn emit(&self, kind: EventKind) {
        if let EventKind::Warning { message } = &kind {
            self.record().report.warnings.push(message.clone());
        }
        let (run, step) = (Some(self.run.clone()), Some(self.step.clone()));
        let event = Event { run, step, time: SystemTime::now(), kind };
        if !matches!(
            event.kind,
            EventKind::Progress { .. }
                | EventKind::Output { .. }
                | EventKind::Activity { .. }
                | EventKind::Feedback { .. }
        ) {
            // A full disk must not stop a run from saving its work.
            let _ = self.runtime.site.history.append(&self.run, &event);
        }
        if let Some(observer) = &self.runtime.observer {
            observer(&event);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
