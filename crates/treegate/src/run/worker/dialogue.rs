//! An agent as the worker: each attempt is the next message of one conversation.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::brief;
use super::launch::{failure_of, launch, open_log};
use crate::agent::{self, Agent, Calls, Failure, Form, Opening, Refusals, Transcript};
use crate::error::{Context, Error, Result};
use crate::event::EventKind;
use crate::fs;
use crate::process::{Exit, Log};
use crate::report::AgentReport;
use crate::request::{Assignment, Conversation, ConversationId, Usage};
use crate::run::frozen::Frozen;
use crate::run::session::{Budget, FILES, PAUSES, Reply, Session, Turn, means};
use crate::run::working::{Cause, Working};
use crate::snapshot::NewFiles;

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
    /// How many of the prompts the agent has answered in this run, be that in a conversation that can be resumed or not.
    answered: Option<usize>,
    /// True once it has had this attempt's feedback.
    has_had_feedback: bool,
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
            answered: None,
            has_had_feedback: false,
        }
    }

    /// What this run has cost, in US dollars.
    pub(super) fn cost(&self) -> f64 {
        self.spent.cost.unwrap_or_default()
    }

    /// Makes one attempt, and returns the agent's summary of its work. It ends only when the agent has had
    /// every prompt that the run has taken.
    pub(super) fn speak(&mut self, working: &Working) -> Result<Option<String>> {
        let spoken = self.speak_while_there_is_news(working);
        let run = &working.run;
        run.recorder.messages.shut();
        let asked_at_first = run.request.assignment().map_or(0, |it| it.prompts.len());
        if spoken.is_err()
            && !run.recorder.messages.after(self.answered.unwrap_or(asked_at_first)).is_empty()
        {
            run.events().warn(
                "the agent has not had your latest message; it gets that when it goes on".into(),
            );
        }
        spoken
    }

    fn speak_while_there_is_news(&mut self, working: &Working) -> Result<Option<String>> {
        let run = &working.run;
        let log = open_log(working)?;
        let is_confined = run.confinement.is_some();
        self.conversation.take_if(|it| it.is_confined != is_confined || !self.agent.can_resume());
        fs::own_dir(&folder_of(run))?;
        self.fetch_conversation(working)?;
        self.has_had_feedback = false;
        let mut summary = None;
        if !matches!(working.course.cause, Cause::Message(_)) {
            self.catch_up(run);
            if run.is_interactive() {
                self.talk(working, &log)?;
            } else {
                summary = self.exchange(working, &log)?;
            }
        }
        loop {
            run.recorder.presence.look();
            if !run.recorder.messages.shut_unless_beyond(self.answered.unwrap_or_default()) {
                return Ok(summary);
            }
            self.catch_up(run);
            let files = || run.slots.pool.peek(run.id(), NewFiles::Named).ok().flatten();
            let before = files();
            let answer = self.exchange(working, &log)?;
            // The answer to a mere question is no summary of the change.
            if before.is_none() || before != files() {
                summary = answer;
            }
        }
    }

    fn catch_up(&mut self, run: &Frozen) {
        run.recorder.presence.look();
        self.prompts = run.recorder.messages.after(0).into();
    }

    /// Has the user work in the agent's terminal interface.
    fn talk(&mut self, working: &Working, log: &Log<'_>) -> Result<()> {
        let run = &working.run;
        let instructions = brief::instructions(run);
        let told = self.conversation.as_ref().map_or(0, |it| it.prompts);
        let needs_rules =
            self.conversation.is_none() && !self.agent.takes_instructions_in_interface();
        let rules = needs_rules.then_some(&*instructions);
        let mut message =
            brief::for_interface(working, rules, self.prompts.get(told..).unwrap_or_default());
        if !message.is_empty() && !self.agent.takes_message_in_interface(&self.opening(), &message)
        {
            let line =
                "give the agent the message first, because its interface cannot take it".into();
            run.events().emit(EventKind::Activity { line });
            // The user can go on from whatever has gone wrong.
            if let Err(error) = self.exchange(working, log) {
                run.cancel().check()?;
                run.events().warn(error.to_string());
            }
            message.clear();
        }
        let opening = self.opening();
        let reply =
            self.start(working, log, (&opening, Form::Interface(&instructions)), &message)?;
        // The user has seen the message, and what has come of it.
        self.answered = self.answered.max(Some(self.prompts.len()));
        self.has_had_feedback = true;
        run.cancel().check()?;
        match reply.exit {
            Exit::Code(0) => Ok(()),
            exit => Err(failure_of(working, exit, "")),
        }
    }

    fn opening(&self) -> Opening {
        if self.conversation.is_some() { Opening::Resume } else { Opening::New }
    }

    /// Sends the next message, and returns the answer if the agent has done its work.
    fn exchange(&mut self, working: &Working, log: &Log<'_>) -> Result<Option<String>> {
        let run = &working.run;
        let is_confined = run.confinement.is_some();
        self.calls = Calls::default();
        self.conversation.take_if(|_| !self.agent.can_resume());
        let mut reply = match self.conversation.clone() {
            Some(earlier) => self.resume(working, log, earlier)?,
            None => self.deliver(working, log, Opening::New)?,
        };
        let summary = reply.heard.summary();
        let refusals = self.calls.refusals(is_confined);
        if reply.has_ended_quietly() {
            reply.failure = refusals.certain_failure().or(reply.failure);
            if reply.failure.is_none() {
                reply = self.ask_about(&refusals, working, log, reply)?;
            }
        }
        run.cancel().check()?;
        match (reply.exit, reply.failure) {
            (Exit::Code(0), None) => {
                if let Some(warning) = refusals.warning() {
                    run.events().warn(warning);
                }
                self.answered = self.answered.max(Some(self.prompts.len()));
                self.require_cost(run).map(|()| summary)
            }
            (exit, failure)
                if exit != Exit::TimedOut
                    && (failure == Some(Failure::OverBudget) || exit == Exit::Cancelled)
                    && run.budget_left(self.cost()).is_err() =>
            {
                run.budget_left(self.cost()).map(|_| None)
            }
            (Exit::TimedOut, _) | (_, None) => {
                Err(failure_of(working, reply.exit, &log.excerpt()?))
            }
            (_, Some(failure)) => Err(self.agent.error(failure, is_confined, &log.excerpt()?)),
        }
    }

    /// A budget that nothing is counted against would only seem to hold.
    fn require_cost(&self, run: &Frozen) -> Result<()> {
        let has_budget = run.request.options.budget.is_some() && !run.is_interactive();
        // An agent that knows no price for its model may give that as nothing.
        if has_budget && self.cost() <= 0.0 {
            return Err(Error::refused(format!(
                "agent `{}` has reported no cost in US dollars, so the budget cannot be kept to",
                self.agent.name
            )));
        }
        Ok(())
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
        let transcript = self.agent.find_transcript(&earlier.id, &folder, means(working.desk()));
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

    fn deliver(&mut self, working: &Working, log: &Log<'_>, opening: Opening) -> Result<Reply> {
        if opening == Opening::New && self.prompts.is_empty() && !working.run.is_interactive() {
            return Err(Error::refused(
                "the task was given only in the agent's interface, and that conversation cannot be resumed; continue this run with a prompt",
            ));
        }
        let agent = self.agent.clone();
        session(&agent, working, log).deliver(opening, |opening| {
            self.start(working, log, (opening, Form::Headless), &self.message(working))
        })
    }

    /// Starts the agent once.
    fn start(
        &mut self,
        working: &Working,
        log: &Log<'_>,
        (opening, form): (&Opening, Form<'_>),
        message: &str,
    ) -> Result<Reply> {
        let run = &working.run;
        let earlier = self.conversation.as_ref();
        let id = earlier.map_or_else(ConversationId::random, |it| it.id.clone());
        let conversation_so_far = earlier.and_then(|it| it.usage.cost).unwrap_or_default();
        let sent = AtomicUsize::new(self.prompts.len());
        let news = || {
            let prompts = run.recorder.messages.after(sent.load(Ordering::Relaxed));
            let count = sent.fetch_add(prompts.len(), Ordering::Relaxed) + prompts.len();
            (!prompts.is_empty()).then(|| (brief::addition(&prompts, None), count))
        };
        // The answer to a question is no place for more work.
        let is_asking = self.question.is_some();
        let turn = Turn {
            opening,
            conversation: &id,
            form,
            message,
            budget: run.budget_left(self.cost())?.map(|left| Budget { left, conversation_so_far }),
            has_moved: earlier.is_some_and(|it| it.folder != Some(folder_seen_by_agent(working))),
            launch: &|program| launch(working, program),
            // From here on, the conversation can be resumed even if treegate is killed.
            on_progress: &|heard| self.after(working, &id, heard).record(working, None),
            news: &|| if is_asking { None } else { news() },
        };
        let mut reply = session(&self.agent, working, log).start(&turn)?;
        *self = self.after(working, &id, &reply.heard);
        self.calls.append(&mut reply.heard.calls);
        self.record(working, reply.heard.summary());
        Ok(reply)
    }

    fn message(&self, working: &Working) -> String {
        if let Some(question) = &self.question {
            return question.clone();
        }
        let feedback = working.feedback.as_deref();
        let told = self.conversation.as_ref().map_or(0, |it| it.prompts);
        let knows_rules = self.conversation.is_some() && self.answered.is_some();
        match (self.prompts.get(told..).unwrap_or_default(), feedback, &working.course.cause) {
            ([], Some(feedback), Cause::Hold(..)) => brief::hold(feedback),
            ([], Some(feedback), Cause::Failure) => brief::retry(feedback),
            (prompts @ [_, ..], _, _) if knows_rules => {
                brief::addition(prompts, feedback.filter(|_| !self.has_had_feedback))
            }
            (prompts, feedback, _) => brief::opening(&working.run, prompts, feedback),
        }
    }

    /// The dialogue once the agent, which was given the conversation `id`, has been `heard`.
    fn after(&self, working: &Working, id: &ConversationId, heard: &Transcript) -> Self {
        let run = &working.run;
        let earlier = self.conversation.as_ref();
        let (told, before) = earlier.map(|it| (it.prompts, it.usage)).unwrap_or_default();
        let used = heard.used(before);
        let total = before.plus(used);
        let had = heard.has_answered.then(|| heard.prompts_had.unwrap_or(self.prompts.len()));
        let conversation = (heard.has_answered || earlier.is_some()).then(|| Conversation {
            id: heard.conversation.clone().unwrap_or(id.clone()),
            kept_by: run.id().clone(),
            is_confined: run.confinement.is_some(),
            prompts: had.unwrap_or(told),
            usage: Usage { cost: total.cost.map(|it| it - heard.cost_of_others), ..total },
            // After a start that has failed, the conversation may be in either folder.
            folder: Some(folder_seen_by_agent(working)).filter(|now| {
                heard.has_answered || earlier.is_some_and(|it| it.folder.as_ref() == Some(now))
            }),
        });
        let is_kept = !heard.forgets && (self.agent.can_resume() || heard.conversation.is_some());
        let mut prompts = run.recorder.messages.after(0);
        prompts.truncate(had.unwrap_or(self.prompts.len()));
        Self {
            conversation: conversation.filter(|_| is_kept),
            prompts: prompts.into(),
            spent: self.spent.plus(used),
            answered: self.answered.max(had),
            has_had_feedback: self.has_had_feedback || heard.has_answered,
            ..self.clone()
        }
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

fn folder_seen_by_agent(working: &Working) -> String {
    working.desk().folder().to_string_lossy().into_owned()
}

fn session<'a>(agent: &'a Agent, working: &'a Working, log: &'a Log<'a>) -> Session<'a> {
    Session { agent, desk: working.desk(), folder: folder_of(&working.run), log }
}
