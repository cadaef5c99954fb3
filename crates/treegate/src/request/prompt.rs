//! A prompt, as its caller gives it.

use super::conversation::Assignment;
use crate::error::{Error, Result};
use crate::ids::StepId;

/// What a coding agent is to do.
#[derive(Clone, Debug)]
#[must_use]
pub struct Prompt {
    text: String,
    agent: Option<String>,
}

impl Prompt {
    /// A longer prompt is refused.
    pub const MAX_BYTES: usize = 4 << 20;

    /// For the default agent. The text reaches it whole, and never through a shell or an argument.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), agent: None }
    }

    /// Has this agent do it: a preset, or one from the settings.
    pub fn agent(self, name: impl Into<String>) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    /// A name for its step, made of its first words.
    pub fn step_name(&self) -> StepId {
        let words =
            self.text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let mut name = String::new();
        for word in words.take(5).map(str::to_lowercase) {
            if !name.is_empty() && name.len() + word.len() > 28 {
                break;
            }
            name += &format!("{word:.28}-");
        }
        StepId::new(if name.is_empty() { "prompt" } else { &name })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The prompt as the next one of an `earlier` assignment, if there is one.
    pub(crate) fn after(&self, earlier: Option<Assignment>) -> Result<Assignment> {
        if self.text.trim().is_empty() {
            return Err(Error::usage("the prompt is empty; say what the agent is to do"));
        } else if self.text.len() > Self::MAX_BYTES {
            return Err(Error::usage(
                "the prompt is longer than the limit of 4 MiB; put the rest in a file, and name that in the prompt",
            ));
        }
        let mut assignment = earlier.unwrap_or_default();
        assignment.prompts.push(self.text.clone());
        assignment.hand_to(self.agent.clone());
        Ok(assignment)
    }
}
