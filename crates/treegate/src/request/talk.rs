//! A conversation in an agent's own terminal interface, as its caller describes it.

use std::sync::Arc;

use super::conversation::Assignment;
use super::prompt::Prompt;
use crate::cancel::CancelToken;
use crate::error::Result;

type Question = dyn Fn(&str, &CancelToken) -> bool + Send + Sync;

/// Has the user work with an agent in its own terminal interface, on this process's terminal.
#[derive(Clone)]
#[must_use]
pub struct Talk {
    prompt: Option<String>,
    agent: Option<String>,
    pub(crate) reopens: Arc<Question>,
}

impl Talk {
    /// If the work does not land, `reopens` is given the reason, and says whether the conversation is to be
    /// opened again with the feedback. It has to return once the token is cancelled.
    pub fn new(reopens: impl Fn(&str, &CancelToken) -> bool + Send + Sync + 'static) -> Self {
        Self { prompt: None, agent: None, reopens: Arc::new(reopens) }
    }

    /// Begins with this message.
    pub fn prompt(self, text: impl Into<String>) -> Self {
        Self { prompt: Some(text.into()), ..self }
    }

    /// Talks to this agent, in place of the default one or the earlier run's.
    pub fn agent(self, name: impl Into<String>) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    pub(crate) fn after(&self, earlier: Option<Assignment>) -> Result<Assignment> {
        let mut assignment = earlier.unwrap_or_default();
        assignment.hand_to(self.agent.clone());
        match &self.prompt {
            Some(text) => Prompt::new(text).after(Some(assignment)),
            None => Ok(assignment),
        }
    }
}

impl std::fmt::Debug for Talk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Talk").field("agent", &self.agent).finish_non_exhaustive()
    }
}
