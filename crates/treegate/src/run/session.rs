//! Starting an agent with one message, as a worker or as a reviewer, and looking after its login meanwhile.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::desk::{Desk, Launch};
use super::narrator::Narrator;
use crate::agent::{
    Agent, Failure, Means, Opening, Places, State, StoredLogin, Telemetry, Transcript, Trouble,
};
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::event::EventKind;
use crate::exec::{Access, Allowance};
use crate::fs;
use crate::periodic::meanwhile;
use crate::process::{Exit, Log, Stream, Streams};
use crate::request::ConversationId;
use crate::sandbox;

/// What `{conversation_folder}` names, in the conversation's folder.
pub(super) const FILES: &str = "files";
const MAX_COMPLAINT_BYTES: usize = 256 << 10;
const LOGIN_PERIOD: Duration = Duration::from_millis(50);
/// How long a message waits each time before it goes to a busy service again.
pub(super) const PAUSES: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(30)];
/// An agent that is stopped in the middle of a refresh loses the user's login. So a stop waits this
/// long for a refresh that is under way.
const KNOWN_REFRESH: Duration = Duration::from_secs(30);
/// It waits this long if a token is due, and nothing tells whether the agent has begun.
const LIKELY_REFRESH: Duration = Duration::from_secs(5);

pub(super) struct Session<'a> {
    pub agent: &'a Agent,
    pub desk: Desk<'a>,
    /// It keeps the files of the conversation.
    pub folder: PathBuf,
    pub log: &'a Log<'a>,
}

/// One message, and how it is sent.
pub(super) struct Turn<'a> {
    pub opening: &'a Opening,
    pub conversation: &'a ConversationId,
    pub message: &'a str,
    pub launch: &'a dyn Fn(Launch<'_>) -> Result<Exit>,
    pub on_first_answer: &'a (dyn Fn(&Transcript) + Sync),
}

/// How one start of the agent has ended.
pub(super) struct Reply {
    pub exit: Exit,
    pub heard: Transcript,
    pub failure: Option<Failure>,
    /// True if its login was refused, and another session has refreshed that meanwhile.
    has_newer_login: bool,
}

impl Reply {
    /// Whether the agent has come to its end by itself, and reports no failure.
    pub fn has_ended_quietly(&self) -> bool {
        self.exit == Exit::Code(0) && matches!(self.failure, None | Some(Failure::Silent))
    }

    /// Whether it has failed before the model answered, for a reason that may lie in the conversation.
    pub fn is_unanswered(&self) -> bool {
        let has_failed = match self.failure {
            Some(Failure::Error(_)) => true,
            Some(_) => false,
            None => matches!(self.exit, Exit::Code(1..)),
        };
        has_failed && self.heard.shows_answers() && !self.heard.has_answered
    }
}

impl Session<'_> {
    /// Sends the message, and sends it again for as long as that is likely to help.
    pub fn deliver(
        &self,
        mut opening: Opening,
        mut start: impl FnMut(&Opening) -> Result<Reply>,
    ) -> Result<Reply> {
        let mut pauses = PAUSES.into_iter();
        let mut was_silent = false;
        loop {
            let reply = start(&opening)?;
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
                |it: &Duration| self.desk.deadline.is_none_or(|end| Instant::now() + *it < end);
            let Some(pause) = pause.filter(is_in_time) else { return Ok(reply) };
            let when =
                if pause.is_zero() { String::new() } else { format!(" in {} s", pause.as_secs()) };
            let line = format!("ask the agent again{when}, because {reason}");
            self.desk.run.events().emit(EventKind::Activity { line });
            self.desk.run.cancel().pause(pause)?;
        }
    }

    /// Starts the agent once.
    pub fn start(&self, turn: &Turn<'_>) -> Result<Reply> {
        let cancel = self.desk.run.cancel();
        let mut login = self.agent.await_login(cancel)?;
        cancel.check()?;
        let (exit, mut heard) = self.listen(turn, &mut login)?;
        heard.has_answered |= !heard.shows_answers() && exit == Exit::Code(0);
        let failure = heard.failure(exit != Exit::Code(0));
        let is_refused =
            matches!(failure, Some(Failure::Service(Trouble::LoginRefused | Trouble::NoLogin, _)));
        // A stop must not lose what was heard.
        let has_newer_login = is_refused && login.was_renewed(cancel).unwrap_or(false);
        Ok(Reply { exit, heard, failure, has_newer_login })
    }

    /// Runs the agent's program, and looks after its `login` meanwhile.
    fn listen(&self, turn: &Turn<'_>, login: &mut StoredLogin) -> Result<(Exit, Transcript)> {
        let Self { desk, folder, log, .. } = self;
        let Desk { run, lease, .. } = *desk;
        let is_confined = desk.confinement.is_some();
        let files = folder.join(FILES);
        let scratch = lease.view().tmp.clone();
        let prompt_file = lease.tmp().join("prompt.md");
        [&files, &lease.tmp()].into_iter().try_for_each(|it| fs::own_dir(it))?;
        fs::replace(&prompt_file, turn.message.as_bytes())?;
        let seen_files = if lease.view().is_mounted {
            scratch.with_file_name("conversation")
        } else {
            files.clone()
        };
        let root = &run.repo().work_tree;
        let state = means(*desk).map(|it| State::open(self.agent, folder, root, it)).transpose()?;
        let mut state = state.unwrap_or_default();
        let places = Places {
            prompt_file: &scratch.join("prompt.md"),
            conversation: turn.conversation,
            conversation_folder: &seen_files,
            scratch: &scratch,
            state: state.moved_to.as_deref(),
        };
        let mut command = self.agent.command(turn.opening, is_confined, &places)?;
        command.env.extend(state.variable.clone().map(|(name, folder)| (name, folder.into())));
        let project = run.repo().work_tree.join(&run.runtime.subfolder);
        let telemetry = Telemetry::ask_for(
            self.agent,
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
            if heard.has_answered && !has_answered.swap(true, Ordering::Relaxed) {
                (turn.on_first_answer)(&heard);
            }
            heard.is_stuck.then(|| cancel.cancel());
        };
        // The time-out is that of the whole attempt, however many starts it takes.
        let is_late = || desk.deadline.is_some_and(|it| Instant::now() > it);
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
        let exit = meanwhile(LOGIN_PERIOD, tend, || (turn.launch)(program));
        for warning in state.close(folder) {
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
}

/// It is `None` for an agent that is not confined.
pub(super) fn means(Desk { run, lease, confinement, .. }: Desk<'_>) -> Option<Means> {
    confinement.map(|_| match lease.view().is_mounted {
        true if run.slots.pool.can_layer(&run.runtime.backends) => Means::Layers,
        true => Means::Mounts,
        false => Means::Links,
    })
}
