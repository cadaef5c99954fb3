//! Starting an agent with one message, as a worker or as a reviewer, and looking after its login meanwhile.

mod listener;
mod minder;
mod start;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::desk::{Desk, Launch};
use crate::agent::{Agent, Failure, Form, Means, Opening, Transcript, Trouble};
use crate::error::Result;
use crate::event::EventKind;
use crate::process::{Exit, Log};
use crate::request::ConversationId;

/// What `{conversation_folder}` names, in the conversation's folder.
pub(super) const FILES: &str = "files";
/// How long a message waits each time before it goes to a busy service again.
pub(super) const PAUSES: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(30)];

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
    pub form: Form<'a>,
    pub message: &'a str,
    pub budget: Option<Budget>,
    /// True if the conversation was last had in another folder.
    pub has_moved: bool,
    pub launch: &'a dyn Fn(Launch<'_>) -> Result<Exit>,
    /// It is called when more is known that a later run would need: the conversation, or its cost.
    pub on_progress: &'a (dyn Fn(&Transcript) + Sync),
    /// Gives a message that has come since, if there is one, and how many prompts the agent then has had.
    pub news: &'a (dyn Fn() -> Option<(String, usize)> + Sync),
}

/// In US dollars.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub left: f64,
    pub conversation_so_far: f64,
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
            if reply.heard.has_answered && self.agent.can_resume() && !reply.heard.forgets {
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
        if turn.form != Form::Headless {
            let (exit, heard) = self.open_interface(turn, &mut login)?;
            return Ok(Reply { exit, heard, failure: None, has_newer_login: false });
        }
        let (exit, mut heard) = self.listen(turn, &mut login)?;
        heard.has_answered |= !heard.shows_answers() && exit == Exit::Code(0);
        let failure = heard.failure(exit != Exit::Code(0));
        let is_refused =
            matches!(failure, Some(Failure::Service(Trouble::LoginRefused | Trouble::NoLogin, _)));
        // A stop must not lose what was heard.
        let has_newer_login = is_refused && login.was_renewed(cancel).unwrap_or(false);
        Ok(Reply { exit, heard, failure, has_newer_login })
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
