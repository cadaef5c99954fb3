//! A run's report and events. The run only writes to them: nothing reads them to decide what to do.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Instant, SystemTime};

use super::messages::Messages;
use super::new_run::{Caller, Overseer};
use super::notify::notify;
use super::restore::keep_options;
use crate::candidate::{Cause, Stop};
use crate::config::{Config, Program};
use crate::error::{Error, Result};
use crate::event::{Emit, Event, EventKind, Stage};
use crate::gate::Passed;
use crate::history::{RunRecord, Work};
use crate::ids::{RunId, StepId};
use crate::land::Landed;
use crate::live::Presence;
use crate::report::{
    AgentReport, ConflictReport, Failure, FixerReport, GateReport, NewTests, Outcome, PullRequest,
    Report,
};
use crate::request::{Conversation, Kind, Leak, Part};
use crate::runtime::Runtime;
use crate::secret::Secrets;
use crate::site::Site;

/// How a run ends when nothing has stopped it.
pub(crate) enum Ending {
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
    record: Arc<Mutex<RunRecord>>,
    pub messages: Arc<Messages>,
    /// How often it has waited for a usage limit.
    waits: AtomicU32,
    remote_said: OnceLock<String>,
    /// The gates that are in none of the run's plans.
    left_out: Vec<GateReport>,
    notifier: Option<Program>,
    overseer: Arc<dyn Overseer>,
    secrets: Arc<Secrets>,
    pub presence: Presence,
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
    /// The gates in the `record` are those that are in none of the run's plans.
    pub fn begin(
        runtime: &Arc<Runtime>,
        record: RunRecord,
        caller: &Caller,
        (config, secrets): (&Config, &Arc<Secrets>),
        started: Instant,
    ) -> Result<Self> {
        let shared = Arc::new(Mutex::new(record.clone()));
        let messages = Arc::new(Messages::new(record.request.assignment().map(|it| &*it.prompts)));
        let take_prompt = {
            let site = runtime.site.clone();
            let record = shared.clone();
            let messages = messages.clone();
            move |prompt| messages.offer(prompt, |it| add_prompt(&site, &record, it))
        };
        let presence =
            Presence::begin(&runtime.site, &record.report.run, &caller.cancel, take_prompt)?;
        runtime.site.history.save(&record)?;
        keep_options(&runtime.site, &record)?;
        let recorder = Self {
            runtime: runtime.clone(),
            run: record.report.run.clone(),
            step: record.report.step.clone(),
            left_out: record.report.gates.clone(),
            record: shared,
            messages,
            waits: AtomicU32::new(0),
            remote_said: OnceLock::new(),
            notifier: runtime.notifier(config),
            overseer: caller.overseer.clone(),
            secrets: secrets.clone(),
            presence,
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
        report.attempts = number;
        report.fenced = fenced;
        report.gates.clone_from(&self.left_out);
        report.fixers.clear();
        report.conflicts.clear();
        report.new_tests = None;
    }

    pub fn not_confined(&self, reason: String) {
        self.record().report.unconfined_because = Some(reason);
    }

    pub fn leaks_found(&self, leaks: Vec<Leak>) {
        let mut record = self.record();
        let known = &mut record.request.options.leaks;
        known.retain(|it| !leaks.contains(it));
        known.extend(leaks);
        // The record is saved again at the end.
        let _ = self.runtime.site.history.save(&record);
    }

    pub fn worker_returned(&self, value: serde_json::Value) {
        self.record().report.value = value;
    }

    /// Stores what the agent has told so far, and how its conversation can be resumed.
    pub fn agent_answered(&self, mut report: AgentReport, conversation: Option<Conversation>) {
        report.summary.iter_mut().for_each(|it| self.secrets.mask_text(it));
        let mut record = self.record();
        record.report.agent = Some(report);
        if let Some(assignment) = record.request.assignment_mut() {
            assignment.conversation = conversation;
        }
        // The record is saved again with the work.
        let _ = self.runtime.site.history.save(&record);
    }

    /// Stores where the work is, and the message that a commit of it would have.
    pub fn work_saved(&self, work: &Work, message: Option<String>) -> Result<()> {
        let site = &self.runtime.site;
        let mut record = self.record();
        record.message = message;
        record.set_work(&site.repo, work.clone())?;
        site.history.save(&record)?;
        drop(record);
        self.took_over()
    }

    /// The parent leaves the inbox once this run has all of its work.
    pub fn took_over(&self) -> Result<()> {
        let site = &self.runtime.site;
        let record = self.record();
        // A live one would write its record over that.
        let parent = record.request.parent.as_ref().map(|parent| parent.run.clone());
        let has_all = !matches!(record.request.kind, Kind::ApplyPart);
        match parent.filter(|parent| has_all && !site.is_alive(parent)) {
            Some(parent) => site.history.decide(&[parent]),
            None => Ok(()),
        }
    }

    pub fn waits(&self) -> u32 {
        self.waits.load(Ordering::Relaxed)
    }

    pub fn waits_until(&self, time: Option<SystemTime>) {
        self.waits.fetch_add(time.is_some().into(), Ordering::Relaxed);
        let mut record = self.record();
        record.report.waits_until = time;
        // The wait goes on even if nobody can be told of it.
        let _ = self.runtime.site.history.save(&record);
    }

    /// For a warning that the caller gets in another way.
    pub fn keep_warning(&self, mut warning: String) {
        self.secrets.mask_text(&mut warning);
        self.record().report.warnings.push(warning);
    }

    /// What the remote has said during the run's push.
    pub fn remote_said(&self) -> String {
        self.remote_said.get().cloned().unwrap_or_default()
    }

    /// For the description of a pull request, which is a report too.
    pub fn so_far(&self) -> RunRecord {
        self.record().clone()
    }

    /// Returns whether this is news.
    pub fn pull_request_seen(&self, pull_request: PullRequest) -> bool {
        let mut record = self.record();
        let is_news = record.report.pull_request.as_ref() != Some(&pull_request);
        record.report.pull_request = Some(pull_request);
        // The record is saved again at the end.
        let _ = is_news.then(|| self.runtime.site.history.save(&record));
        is_news
    }

    pub fn conflicts_found(&self, conflicts: Vec<ConflictReport>) {
        self.record().report.conflicts = conflicts;
    }

    pub fn fixers_ran(&self, reports: Vec<FixerReport>) {
        let known = &mut self.record().report.fixers;
        known.retain(|old| reports.iter().all(|new| new.name != old.name));
        known.extend(reports);
    }

    pub fn new_tests_tried(&self, tests: Option<NewTests>) {
        self.record().report.new_tests = tests;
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

    fn end(&self, outcome: Outcome, mut failure: Option<Failure>) -> Report {
        failure.iter_mut().for_each(|it| self.secrets.mask_text(&mut it.message));
        self.messages.shut();
        let mut record = self.record();
        // It is nothing special that one of a pipeline's items needs no change.
        record.report.awaits_reply = self.runtime.is_unattended
            && outcome == Outcome::Unchanged
            && record.report.agent.is_some()
            && record.report.changes.is_empty()
            && !matches!(record.request.part(), Some(Part::Step { .. }));
        record.report.outcome = outcome;
        record.report.error = failure;
        record.report.duration_ms = self.started.elapsed().as_millis() as u64;
        let private_tip = record.request.private_start().is_some();
        let optional = record.request.part().is_some_and(Part::is_optional);
        drop(record);
        self.emit(EventKind::Finished { outcome, private_tip, optional });
        // What has happened stands even if it cannot be recorded.
        let site = &self.runtime.site;
        if let Err(error) = self.presence.end(|| site.history.save(&self.record())) {
            self.warn(format!("the run is not fully recorded: {error}"));
        }
        // The run is over by now, so the command can look at it, or continue it.
        let report = self.record().report.clone();
        if let Some(warning) =
            self.notifier.as_ref().and_then(|program| notify(site, program, &report))
        {
            self.warn(warning);
        }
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
                let holds = passed.own().holds();
                let report = &mut self.record().report;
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
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Emit for Recorder {
    fn emit(&self, mut kind: EventKind) {
        if let EventKind::Warning { message: text }
        | EventKind::Blocked { host: text }
        | EventKind::Activity { line: text }
        | EventKind::Pushed { said: text }
        | EventKind::Retry { reason: text, .. } = &mut kind
        {
            self.secrets.mask_text(text);
        }
        let is_news = match &kind {
            EventKind::Warning { message } => add_once(&mut self.record().report.warnings, message),
            EventKind::Blocked { host } => add_once(&mut self.record().report.blocked_hosts, host),
            EventKind::Pushed { said } => self.remote_said.set(said.clone()).is_ok(),
            _ => true,
        };
        if !is_news {
            return;
        }
        self.overseer.hear(&kind);
        let event = Event {
            run: Some(self.run.clone()),
            step: Some(self.step.clone()),
            time: SystemTime::now(),
            kind,
        };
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

/// Returns whether the history has the `prompt`, so that a later run would give it to the agent if this one does not.
fn add_prompt(site: &Site, record: &Mutex<RunRecord>, prompt: &str) -> bool {
    let mut record = record.lock().unwrap_or_else(PoisonError::into_inner);
    let mut longer = record.clone();
    longer.report.prompt = Some(prompt.to_owned());
    longer.request.assignment_mut().into_iter().for_each(|it| it.prompts.push(prompt.to_owned()));
    site.history.save(&longer).map(|()| *record = longer).is_ok()
}

/// Returns false if the `list` has the `item` already, as it may from an earlier attempt.
fn add_once(list: &mut Vec<String>, item: &String) -> bool {
    let is_new = !list.contains(item);
    list.extend(is_new.then(|| item.clone()));
    is_new
}
