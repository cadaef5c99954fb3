//! An agent as the worker: each attempt is the next message of one conversation.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::brief;
use super::frozen::Frozen;
use super::launch::{Program, failure_of, launch, open_log};
use super::working::Working;
use crate::agent::{self, Agent, Means, Places, Said, State, Transcript, Trouble};
use crate::error::{Error, Result};
use crate::event::EventKind;
use crate::fs;
use crate::history::{Conversation, ConversationId, Usage};
use crate::periodic::meanwhile;
use crate::process::{Exit, Log, Stream, Streams};
use crate::report::AgentReport;
use crate::sandbox::Access;

const LOGIN_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Dialogue {
    agent: Arc<Agent>,
    prompts: Arc<[String]>,
    /// The conversation that the next message belongs to, if there is one that can be resumed.
    conversation: Option<Conversation>,
    /// What this run has used.
    spent: Usage,
}

impl Dialogue {
    pub(super) fn begin(run: &Frozen) -> Result<Self> {
        let (agent, assignment) = run
            .agent
            .clone()
            .zip(run.spec.assignment())
            .ok_or_else(|| Error::usage("the command is empty"))?;
        let (prompts, conversation) =
            (assignment.prompts[..].into(), assignment.conversation.clone());
        Ok(Self { agent, prompts, conversation, spent: Usage::default() })
    }

    /// Makes one attempt, and returns the agent's summary of its work.
    pub(super) fn speak(&mut self, working: &Working) -> Result<Option<String>> {
        let run = &working.run;
        let (log, folder) = (open_log(working)?, run.slots.pool.conversation(run.id()));
        let is_confined = run.confinement.is_some();
        self.conversation.take_if(|it| it.is_confined != is_confined || !self.agent.can_resume());
        fs::own_dir(&folder)?;
        if let Some(earlier) = self.conversation.as_ref().filter(|it| it.kept_by != *run.id()) {
            let kept = run.slots.pool.conversation(&earlier.kept_by);
            if !kept.exists() || agent::carry_over(&kept, &folder, run.cancel()).is_err() {
                self.give_up_conversation(working, &folder)?;
            }
        }
        let is_resumed = self.conversation.is_some();
        let (mut exit, mut heard) = self.start(working, &log, &folder)?;
        let has_failed = matches!(exit, Exit::Code(1..)) && heard.trouble().is_none();
        if is_resumed && has_failed && heard.shows_answers() && !heard.has_answered {
            self.give_up_conversation(working, &folder)?;
            (exit, heard) = self.start(working, &log, &folder)?;
        }
        self.verdict(working, exit, &heard, &log).map(|()| heard.summary())
    }

    fn give_up_conversation(&mut self, working: &Working, folder: &Path) -> Result<()> {
        self.conversation = None;
        working.run.events().warn(format!(
            "agent `{}` could not resume its conversation, so it starts a new one with all the prompts",
            self.agent.name
        ));
        fs::remove_all(folder).and_then(|()| fs::own_dir(folder))
    }

    /// Starts the agent once, with the next message. `folder` keeps the conversation's files.
    fn start(
        &mut self,
        working: &Working,
        log: &Log<'_>,
        folder: &Path,
    ) -> Result<(Exit, Transcript)> {
        let (run, lease) = (&working.run, working.lease());
        let (is_confined, files) = (run.confinement.is_some(), folder.join("files"));
        let (scratch, prompt_file) =
            (lease.tmp_as_seen(run.worker_has_mounts()), lease.tmp().join("prompt.md"));
        [&files, &lease.tmp()].into_iter().try_for_each(|it| fs::own_dir(it))?;
        fs::replace(&prompt_file, self.message(working).as_bytes())?;
        let id = self.conversation.as_ref().map_or_else(ConversationId::random, |it| it.id.clone());
        let seen_files = if run.worker_has_mounts() {
            scratch.with_file_name("conversation")
        } else {
            files.clone()
        };
        let means = || match run.worker_has_mounts() {
            true if run.slots.pool.can_layer(&run.runtime.backends) => Means::Layers,
            true => Means::Mounts,
            false => Means::Links,
        };
        let state = is_confined.then(|| State::open(&self.agent, folder, means())).transpose()?;
        let mut state = state.unwrap_or_default();
        let places = Places {
            prompt_file: &scratch.join("prompt.md"),
            conversation: &id,
            conversation_folder: &seen_files,
            scratch: &scratch,
            state: state.moved_to.as_deref(),
        };
        let command = self.agent.command(self.conversation.is_some(), is_confined, &places)?;
        let mut rules = state.rules.clone();
        rules.show(&files, &seen_files, Access::Write);

        let (transcript, cancel) = (Mutex::new(self.agent.transcript()), run.cancel().child());
        let root = format!("{}/", working.root().display());
        let read = |stream: Stream, line: &str| {
            let mut heard = transcript.lock().unwrap_or_else(PoisonError::into_inner);
            let had_answered = heard.has_answered;
            heard.read(stream, line).into_iter().for_each(|said| tell(working, log, said, &root));
            // From here on, the conversation can be resumed even if treegate is killed.
            if heard.has_answered && !had_answered {
                self.after(working, &id, &heard).record(working, None);
            }
            heard.is_stuck.then(|| cancel.cancel());
        };
        let input: PathBuf = if command.reads_input { prompt_file } else { "/dev/null".into() };
        let streams = Streams::Lines { input: &input, read: &read };
        let program =
            Program { argv: &command.argv, env: command.env, streams, rules, cancel: &cancel };
        let exit =
            meanwhile(LOGIN_PERIOD, || _ = state.exchange_logins(), || launch(working, program));
        if let Err(error) = state.exchange_logins() {
            run.events().warn(format!("the agent's refreshed login was not saved: {error}"));
        }
        let (exit, mut heard) =
            (exit?, transcript.into_inner().unwrap_or_else(PoisonError::into_inner));
        heard.has_answered |= !heard.shows_answers() && exit == Exit::Code(0);
        *self = self.after(working, &id, &heard);
        self.record(working, heard.summary());
        Ok((exit, heard))
    }

    fn message(&self, working: &Working) -> String {
        let (run, feedback) = (&working.run, working.feedback.as_deref());
        let told = self.conversation.as_ref().map_or(0, |it| it.prompts);
        match (self.prompts.get(told..).unwrap_or_default(), feedback) {
            ([], Some(feedback)) if working.attempt > 1 => brief::retry(feedback),
            (prompts, feedback) => brief::opening(run, prompts, feedback),
        }
    }

    /// The dialogue once the agent, which was given the conversation `id`, has been `heard`.
    fn after(&self, working: &Working, id: &ConversationId, heard: &Transcript) -> Self {
        let (run, earlier) = (&working.run, self.conversation.as_ref());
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

    fn verdict(
        &self,
        working: &Working,
        exit: Exit,
        heard: &Transcript,
        log: &Log<'_>,
    ) -> Result<()> {
        working.run.cancel().check()?;
        if exit == Exit::Code(0) && heard.failure.is_none() {
            return Ok(());
        }
        let (agent, report) = (self.agent.name.clone(), None);
        let excerpt = |words: &str| crate::truncate_output(words.trim(), 500);
        Err(match (heard.trouble().filter(|_| exit != Exit::TimedOut), &heard.failure) {
            (Some((Trouble::Login, words)), _) => {
                Error::AgentLogin { agent, message: excerpt(words), report }
            }
            (Some((Trouble::RateLimit, words)), _) => {
                Error::RateLimited { agent, message: excerpt(words), report }
            }
            (None, Some(words)) if exit != Exit::TimedOut => Error::worker_failed(format!(
                "agent `{agent}` reported an error\n{}",
                excerpt(words)
            )),
            _ => failure_of(working, exit, &log.excerpt()?),
        })
    }
}

/// Puts what the agent has `said` in the log, and its first line before the user. Paths are shown
/// from the `root`.
fn tell(working: &Working, log: &Log<'_>, said: Said, root: &str) {
    let first_line = |text: &str| {
        let shown: String = text.lines().next().unwrap_or_default().chars().take(200).collect();
        let more = if shown.len() < text.len() { " …" } else { "" };
        shown + more
    };
    let (text, is_shown) = match said {
        Said::Action(text) => (text.replace(root, ""), true),
        Said::Text(text) => (text, true),
        Said::Aside(text) => (text, false),
    };
    // A full disk must not end the agent.
    let _ = log.append(format!("{text}\n").as_bytes());
    if !text.trim().is_empty() {
        let line = first_line(&text);
        working.run.events().emit(if is_shown {
            EventKind::Activity { line }
        } else {
            EventKind::Output { line }
        });
    }
}
