//! An agent as the worker: each attempt is the next message of one conversation.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::brief;
use super::launch::{Launch, failure_of, launch, open_log};
use super::narrator::Narrator;
use crate::agent::{
    self, Agent, Calls, Failure, Means, Opening, Places, Refusals, State, StoredLogin, Telemetry,
    Transcript, Trouble,
};
use crate::cancel::CancelToken;
use crate::error::{Context, Result};
use crate::event::EventKind;
use crate::exec::{Access, Allowance};
use crate::fs;
use crate::periodic::meanwhile;
use crate::process::{Exit, Log, Stream, Streams};
use crate::report::AgentReport;
use crate::request::{Assignment, Conversation, ConversationId, Usage};
use crate::run::frozen::Frozen;
use crate::run::working::Working;
use crate::sandbox;

/// What `{conversation_folder}` names, in the run's own folder.
const FILES: &str = "files";
const MAX_COMPLAINT_BYTES: usize = 256 << 10;
const LOGIN_PERIOD: Duration = Duration::from_millis(50);
/// How long a message waits each time before it goes to a busy service again.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(30)];
/// An agent that is stopped in the middle of a refresh loses the user's login. So a stop waits this
/// long for a refresh that is under way.
const KNOWN_REFRESH: Duration = Duration::from_secs(30);
/// It waits this long if a token is due, and nothing tells whether the agent has begun.
const LIKELY_REFRESH: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Dialogue {
    agent: Arc<Agent>,
    prompts: Arc<[String]>,
    /// The conversation that the next message belongs to, if there is one that can be resumed.
    conversation: Option<Conversation>,
    /// What this run has used.
    spent: Usage,
    /// The tool calls of this attempt.
    calls: Calls,
    /// What is being asked about the work of this attempt, in place of its message.
    question: Option<String>,
}

/// How one start of the agent has ended.
struct Reply {
    exit: Exit,
    heard: Transcript,
    failure: Option<Failure>,
    /// True if its login was refused, and another session has refreshed that meanwhile.
    has_newer_login: bool,
}

impl Reply {
    /// Whether the agent has come to its end by itself, and reports no failure.
    fn has_ended_quietly(&self) -> bool {
        self.exit == Exit::Code(0) && matches!(self.failure, None | Some(Failure::Silent))
    }

    /// Whether it has failed before the model answered, for a reason that may lie in the conversation.
    fn is_unanswered(&self) -> bool {
        let has_failed = match self.failure {
            Some(Failure::Error(_)) => true,
            Some(_) => false,
            None => matches!(self.exit, Exit::Code(1..)),
        };
        has_failed && self.heard.shows_answers() && !self.heard.has_answered
    }
}

impl Dialogue {
    pub(super) fn begin(agent: &Arc<Agent>, assignment: &Assignment) -> Self {
        Self {
            agent: agent.clone(),
            prompts: assignment.prompts[..].into(),
            conversation: assignment.conversation.clone(),
            spent: Usage::default(),
            calls: Calls::default(),
            question: None,
        }
    }

    /// Makes one attempt, and returns the agent's summary of its work.
    pub(super) fn speak(&mut self, working: &Working) -> Result<Option<String>> {
        let run = &working.run;
        let log = open_log(working)?;
        let is_confined = run.confinement.is_some();
        self.conversation.take_if(|it| it.is_confined != is_confined || !self.agent.can_resume());
        fs::own_dir(&folder_of(run))?;
        self.fetch_conversation(working)?;
        self.calls = Calls::default();
        let mut reply = match self.conversation.clone() {
            Some(earlier) => self.resume(working, &log, earlier)?,
            None => self.deliver(working, &log, Opening::New)?,
        };
        let summary = reply.heard.summary();
        let refusals = self.calls.refusals(is_confined);
        if reply.has_ended_quietly() {
            reply.failure = refusals.certain_failure().or(reply.failure);
            if reply.failure.is_none() {
                reply = self.ask_about(&refusals, working, &log, reply)?;
            }
        }
        run.cancel().check()?;
        match (reply.exit, reply.failure) {
            (Exit::Code(0), None) => {
                if let Some(warning) = refusals.warning() {
                    run.events().warn(warning);
                }
                Ok(summary)
            }
            (Exit::TimedOut, _) | (_, None) => {
                Err(failure_of(working, reply.exit, &log.excerpt()?))
            }
            (_, Some(failure)) => Err(self.agent.error(failure, is_confined, &log.excerpt()?)),
        }
    }

    /// Asks whether the work is complete, if the `refusals` leave that open. Returns the reply that
    /// decides: the one to that question, or else the one to the `task`.
    fn ask_about(
        &mut self,
        refusals: &Refusals,
        working: &Working,
        log: &Log<'_>,
        task: Reply,
    ) -> Result<Reply> {
        let Some(question) = refusals.question() else { return Ok(task) };
        let line = "ask the agent whether it has finished, because it was refused a tool".into();
        working.run.events().emit(EventKind::Activity { line });
        let summary = task.heard.summary();
        self.conversation.take_if(|_| !self.agent.can_resume());
        let (opening, question) = if self.conversation.is_some() {
            (Opening::Resume, question)
        } else {
            let said = summary.as_deref().unwrap_or_default();
            let past = format!(
                "You have worked on this, and ended with these words:\n\n{said}\n\n{question}"
            );
            (Opening::New, brief::opening(&working.run, &self.prompts, Some(&past)))
        };
        self.question = Some(question);
        let reply = self.deliver(working, log, opening);
        self.question = None;
        self.record(working, summary);
        let mut reply = reply?;
        if reply.has_ended_quietly() {
            reply.failure = refusals.failure_after(&reply.heard.last_words());
        }
        Ok(reply)
    }

    /// Copies the conversation's files from the run that has them.
    fn fetch_conversation(&mut self, working: &Working) -> Result<()> {
        let run = &working.run;
        let Some(earlier) = self.conversation.as_ref().filter(|it| it.kept_by != *run.id()) else {
            return Ok(());
        };
        let kept = run.slots.pool.conversation(&earlier.kept_by);
        if !kept.exists() || agent::carry_over(&kept, &folder_of(run), run.cancel()).is_err() {
            run.cancel().check()?;
            self.leave_conversation(working);
        }
        Ok(())
    }

    /// Sends the message into the `earlier` conversation. If that cannot be done, a new one begins. It
    /// takes the place of the earlier one only once the model has answered in it.
    fn resume(&mut self, working: &Working, log: &Log<'_>, earlier: Conversation) -> Result<Reply> {
        let folder = folder_of(&working.run);
        let reply = self.deliver(working, log, Opening::Resume)?;
        if !reply.is_unanswered() {
            return Ok(reply);
        }
        let transcript = self.agent.find_transcript(&earlier.id, &folder, means(working));
        if transcript.is_none() {
            working.run.cancel().pause(PAUSES[0])?;
        }
        let reply =
            self.deliver(working, log, transcript.map_or(Opening::Resume, Opening::Import))?;
        if !reply.is_unanswered() {
            return Ok(reply);
        }

        let files = folder.join(FILES);
        let aside = folder.join(format!("{FILES}-{}", ConversationId::random()));
        std::fs::rename(&files, &aside).at("move", &files)?;
        let left = self.conversation.clone();
        self.leave_conversation(working);
        let reply = self.deliver(working, log, Opening::New);
        if self.conversation.is_none() {
            fs::remove_all(&files)?;
            std::fs::rename(&aside, &files).at("move", &aside)?;
            self.conversation = left;
            self.record(working, None);
        }
        reply
    }

    fn leave_conversation(&mut self, working: &Working) {
        self.conversation = None;
        working.run.events().warn(format!(
            "agent `{}` could not resume its conversation, so it starts a new one with all the prompts",
            self.agent.name
        ));
    }

    /// Sends the message, and sends it again for as long as that is likely to help.
    fn deliver(&mut self, working: &Working, log: &Log<'_>, mut opening: Opening) -> Result<Reply> {
        let mut pauses = PAUSES.into_iter();
        let mut was_silent = false;
        loop {
            let reply = self.start(working, log, &opening)?;
            if reply.heard.has_answered && self.agent.can_resume() {
                opening = Opening::Resume;
            }
            let (reason, pause) = match (&reply.failure, reply.exit) {
                (_, Exit::TimedOut) => return Ok(reply),
                (_, Exit::Cancelled) if !reply.heard.is_stuck => return Ok(reply),
                (Some(Failure::Service(Trouble::Busy, _)), _) => {
                    ("its service is busy", pauses.next())
                }
                _ if reply.has_newer_login => {
                    ("its login has been refreshed", pauses.next().map(|_| Duration::ZERO))
                }
                // A model that has done its work sometimes has nothing to add, until it is asked.
                (Some(Failure::Silent), _) if reply.heard.has_answered && !was_silent => {
                    was_silent = true;
                    ("it gave no answer", Some(Duration::ZERO))
                }
                _ => return Ok(reply),
            };
            let is_in_time =
                |it: &Duration| working.deadline.is_none_or(|end| Instant::now() + *it < end);
            let Some(pause) = pause.filter(is_in_time) else { return Ok(reply) };
            let when =
                if pause.is_zero() { String::new() } else { format!(" in {} s", pause.as_secs()) };
            let line = format!("ask the agent again{when}, because {reason}");
            working.run.events().emit(EventKind::Activity { line });
            working.run.cancel().pause(pause)?;
        }
    }

    /// Starts the agent once, with the next message.
    fn start(&mut self, working: &Working, log: &Log<'_>, opening: &Opening) -> Result<Reply> {
        let run = &working.run;
        let mut login = self.agent.await_login(run.cancel())?;
        run.cancel().check()?;
        let id = self.conversation.as_ref().map_or_else(ConversationId::random, |it| it.id.clone());
        let (exit, mut heard) = self.listen(working, log, opening, &id, &mut login)?;
        heard.has_answered |= !heard.shows_answers() && exit == Exit::Code(0);
        *self = self.after(working, &id, &heard);
        self.calls.append(&mut heard.calls);
        self.record(working, heard.summary());
        let failure = heard.failure(exit != Exit::Code(0));
        let is_refused =
            matches!(failure, Some(Failure::Service(Trouble::LoginRefused | Trouble::NoLogin, _)));
        let has_newer_login = is_refused && login.was_renewed(run.cancel())?;
        Ok(Reply { exit, heard, failure, has_newer_login })
    }

    /// Runs the agent's program, and looks after its `login` meanwhile.
    fn listen(
        &self,
        working: &Working,
        log: &Log<'_>,
        opening: &Opening,
        id: &ConversationId,
        login: &mut StoredLogin,
    ) -> Result<(Exit, Transcript)> {
        let run = &working.run;
        let lease = working.lease();
        let is_confined = run.confinement.is_some();
        let folder = folder_of(run);
        let files = folder.join(FILES);
        let scratch = lease.view().tmp.clone();
        let prompt_file = lease.tmp().join("prompt.md");
        [&files, &lease.tmp()].into_iter().try_for_each(|it| fs::own_dir(it))?;
        fs::replace(&prompt_file, self.message(working).as_bytes())?;
        let seen_files = if lease.view().is_mounted {
            scratch.with_file_name("conversation")
        } else {
            files.clone()
        };
        let root = &run.repo().work_tree;
        let state =
            means(working).map(|it| State::open(&self.agent, &folder, root, it)).transpose()?;
        let mut state = state.unwrap_or_default();
        let places = Places {
            prompt_file: &scratch.join("prompt.md"),
            conversation: id,
            conversation_folder: &seen_files,
            scratch: &scratch,
            state: state.moved_to.as_deref(),
        };
        let mut command = self.agent.command(opening, is_confined, &places)?;
        command.env.extend(state.variable.clone().map(|(name, folder)| (name, folder.into())));
        let project = run.repo().work_tree.join(&run.runtime.subfolder);
        let telemetry = Telemetry::ask_for(
            &self.agent,
            &mut command,
            is_confined,
            &project,
            (&lease.tmp(), &scratch),
        );
        let mut own = if is_confined { self.agent.allowance(root) } else { Allowance::default() };
        own.mounts.add(state.rules.clone());
        own.mounts.show(&files, &seen_files, Access::Write);
        let secrets = &run.slots.secrets;
        secrets.learn(self.agent.logins());

        let transcript = Mutex::new(self.agent.transcript(&lease.view().root));
        let narrator = Mutex::new(Narrator::new(log, run.events()));
        let has_answered = AtomicBool::new(false);
        let cancel = CancelToken::new();
        let complaints = Mutex::new(String::new());
        let read = |stream: Stream, lines: &str| {
            let lines = &String::from_utf8_lossy(&secrets.mask(lines.as_bytes())).into_owned();
            let mut noted = complaints.lock().unwrap_or_else(PoisonError::into_inner);
            if is_confined
                && self.agent.shows_commands_on(stream)
                && noted.len() < MAX_COMPLAINT_BYTES
            {
                noted.extend(sandbox::complaints(lines).flat_map(|line| [line, "\n"]));
            }
            drop(noted);
            let mut heard = transcript.lock().unwrap_or_else(PoisonError::into_inner);
            narrator
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .tell(&heard.read(stream, lines));
            // From here on, the conversation can be resumed even if treegate is killed.
            if heard.has_answered && !has_answered.swap(true, Ordering::Relaxed) {
                self.after(working, id, &heard).record(working, None);
            }
            heard.is_stuck.then(|| cancel.cancel());
        };
        // The time-out is that of the whole attempt, however many starts it takes.
        let is_late = || working.deadline.is_some_and(|it| Instant::now() > it);
        let mut stopping_since = None;
        let tend = || {
            let _ = state.tend_logins();
            secrets.learn(self.agent.logins());
            login.tend(has_answered.load(Ordering::Relaxed));
            if !is_late() && !run.cancel().is_cancelled() {
                return;
            }
            let patience = match (state.is_refreshing(), login.has_lead()) {
                (true, _) => KNOWN_REFRESH,
                (false, true) => LIKELY_REFRESH,
                (false, false) => Duration::ZERO,
            };
            if stopping_since.is_none() && !patience.is_zero() {
                let line = "wait for the agent to refresh its login, and then stop it".into();
                run.events().emit(EventKind::Activity { line });
            }
            if stopping_since.get_or_insert_with(Instant::now).elapsed() >= patience {
                cancel.cancel();
            }
        };
        let input: PathBuf = if command.reads_input { prompt_file } else { "/dev/null".into() };
        let streams = Streams::Lines { input: &input, read: &read };
        let program = Launch {
            argv: command.argv,
            variables: command.env,
            own,
            complaints: &|| complaints.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            streams,
            timeout: None,
            cancel: &cancel,
        };
        let exit = meanwhile(LOGIN_PERIOD, tend, || launch(working, program));
        for warning in state.close(&folder) {
            run.events().warn(warning);
        }
        secrets.learn(self.agent.logins());
        let exit = match exit? {
            Exit::Cancelled if is_late() => Exit::TimedOut,
            exit => exit,
        };
        let mut heard = transcript.into_inner().unwrap_or_else(PoisonError::into_inner);
        if let Some(failure) = telemetry.and_then(Telemetry::failure) {
            heard.note_failure(failure);
        }
        Ok((exit, heard))
    }

    fn message(&self, working: &Working) -> String {
        if let Some(question) = &self.question {
            return question.clone();
        }
        let run = &working.run;
        let feedback = working.feedback.as_deref();
        let told = self.conversation.as_ref().map_or(0, |it| it.prompts);
        match (self.prompts.get(told..).unwrap_or_default(), feedback) {
            ([], Some(feedback)) if working.attempt > 1 => brief::retry(feedback),
            (prompts, feedback) => brief::opening(run, prompts, feedback),
        }
    }

    /// The dialogue once the agent, which was given the conversation `id`, has been `heard`.
    fn after(&self, working: &Working, id: &ConversationId, heard: &Transcript) -> Self {
        let run = &working.run;
        let earlier = self.conversation.as_ref();
        let (told, before) = earlier.map(|it| (it.prompts, it.usage)).unwrap_or_default();
        let used = if heard.counts_all { heard.usage.since(before) } else { heard.usage };
        let conversation = (heard.has_answered || earlier.is_some()).then(|| Conversation {
            id: heard.conversation.clone().unwrap_or(id.clone()),
            kept_by: run.id().clone(),
            is_confined: run.confinement.is_some(),
            prompts: if heard.has_answered { self.prompts.len() } else { told },
            usage: before.plus(used),
        });
        let conversation =
            conversation.filter(|_| self.agent.can_resume() || heard.conversation.is_some());
        Self { conversation, spent: self.spent.plus(used), ..self.clone() }
    }

    fn record(&self, working: &Working, summary: Option<String>) {
        let report = AgentReport {
            conversation: self.conversation.as_ref().map(|it| it.id.to_string()),
            summary,
            tokens: self.spent.tokens,
            cost: self.spent.cost.map(|it| (it * 1e6).round() / 1e6),
            ..AgentReport::new(&self.agent.name)
        };
        working.run.recorder.agent_answered(report, self.conversation.clone());
    }
}

/// The folder that keeps the files of the run's conversation.
fn folder_of(run: &Frozen) -> PathBuf {
    run.slots.pool.conversation(run.id())
}

/// It is `None` for an agent that is not confined.
fn means(working: &Working) -> Option<Means> {
    let run = &working.run;
    run.confinement.as_ref().map(|_| match working.lease().view().is_mounted {
        true if run.slots.pool.can_layer(&run.runtime.backends) => Means::Layers,
        true => Means::Mounts,
        false => Means::Links,
    })
}
