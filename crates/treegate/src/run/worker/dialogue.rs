//! An agent as the worker: each attempt is the next message of one conversation.

use std::path::PathBuf;
use std::sync::Arc;

use super::brief;
use super::launch::{failure_of, launch, open_log};
use crate::agent::{self, Agent, Calls, Opening, Refusals, Transcript};
use crate::error::{Context, Result};
use crate::event::EventKind;
use crate::fs;
use crate::process::{Exit, Log};
use crate::report::AgentReport;
use crate::request::{Assignment, Conversation, ConversationId, Usage};
use crate::run::frozen::Frozen;
use crate::run::session::{FILES, PAUSES, Reply, Session, Turn, means};
use crate::run::working::Working;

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
        let agent = self.agent.clone();
        session(&agent, working, log).deliver(opening, |opening| self.start(working, log, opening))
    }

    /// Starts the agent once, with the next message.
    fn start(&mut self, working: &Working, log: &Log<'_>, opening: &Opening) -> Result<Reply> {
        let id = self.conversation.as_ref().map_or_else(ConversationId::random, |it| it.id.clone());
        let turn = Turn {
            opening,
            conversation: &id,
            message: &self.message(working),
            launch: &|program| launch(working, program),
            // From here on, the conversation can be resumed even if treegate is killed.
            on_first_answer: &|heard| self.after(working, &id, heard).record(working, None),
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
        let run = &working.run;
        let feedback = working.feedback.as_deref();
        let told = self.conversation.as_ref().map_or(0, |it| it.prompts);
        match (self.prompts.get(told..).unwrap_or_default(), feedback) {
            ([], Some(feedback)) if working.is_answering_hold() => brief::hold(feedback),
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

fn session<'a>(agent: &'a Agent, working: &'a Working, log: &'a Log<'a>) -> Session<'a> {
    Session { agent, desk: working.desk(), folder: folder_of(&working.run), log }
}
