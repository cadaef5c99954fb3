//! Writing to an agent that keeps its input open while it works.

use std::path::PathBuf;

use super::{Transcript, acp, claude};
use crate::config::Format;
use crate::request::ConversationId;

/// What the agent is to be told at its start.
#[derive(Default)]
pub(crate) struct Errand {
    pub message: String,
    /// It is `None` for a new conversation.
    pub resumes: Option<ConversationId>,
    /// The folder that it works in, as it knows that.
    pub folder: PathBuf,
    /// Whether it is confined, and so may do whatever it asks to.
    pub is_confined: bool,
    /// Whether a further prompt of the protocol joins the turn that is under way.
    pub takes_overlapping_prompts: bool,
    /// What the whole conversation may cost.
    pub cost_limit: Option<f64>,
}

#[derive(Default)]
pub(super) struct Line {
    pub errand: Errand,
    /// True from the errand until there is nothing more to say.
    pub is_open: bool,
    /// Whole lines that are yet to be written.
    outgoing: Vec<String>,
    /// The messages that were sent in mid-turn, each with the number of prompts that the agent then has.
    pub interjections: Vec<(String, usize)>,
}

impl Line {
    pub fn send(&mut self, message: &impl serde::Serialize) {
        self.outgoing.extend(serde_json::to_string(message).map(|it| it + "\n"));
    }
}

impl Transcript {
    pub fn open_line(&mut self, errand: Errand) {
        self.line = Line { errand, is_open: true, ..Line::default() };
        match self.format {
            Format::Acp => acp::begin(self),
            _ => _ = claude::send(self, &self.line.errand.message.clone()),
        }
    }

    /// Once this is false, the agent's input is to be closed, so that it ends.
    pub fn is_line_open(&self) -> bool {
        self.line.is_open
    }

    pub fn take_outgoing(&mut self) -> Vec<String> {
        std::mem::take(&mut self.line.outgoing)
    }

    /// Whether the agent can be given a message now.
    pub fn takes_interjection(&self) -> bool {
        self.line.is_open && (self.format == Format::Claude || self.acp.is_in_turn())
    }

    /// With this `message`, the agent has had so many `prompts`.
    pub fn interject(&mut self, message: &str, prompts: usize) {
        if self.format == Format::Acp {
            return acp::interject(self, message, prompts);
        }
        let id = claude::send(self, message);
        self.line.interjections.push((id, prompts));
    }

    /// Asks the agent to end its turn, and returns whether it can be asked.
    pub fn ask_to_stop(&mut self) -> bool {
        self.format == Format::Acp && acp::cancel(self)
    }

    /// Whether it has said all that it will, although its program may go on.
    pub fn is_over(&self) -> bool {
        self.format == Format::Acp && !self.line.is_open
    }
}
