//! What is kept of a run's talk with an agent, so that a later run can take it up.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::RunId;

/// What an agent was asked to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Assignment {
    /// It is `None` until the run is frozen, if the default agent is meant.
    pub agent: Option<String>,
    /// The first prompt, and those that `continue` has added.
    pub prompts: Vec<String>,
    pub conversation: Option<Conversation>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub id: ConversationId,
    /// The run whose folder in the pool has its files.
    pub kept_by: RunId,
    /// A confined agent and one that is not cannot see each other's conversations.
    pub is_confined: bool,
    /// How many of the prompts the model has had.
    pub prompts: usize,
    /// All that it has used so far.
    pub usage: Usage,
    /// The folder in which it was last had, as the agent knew that.
    #[serde(default)]
    pub folder: Option<String>,
}

/// An agent's name for a conversation. It is safe as an argument.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ConversationId(String);

/// Each figure is `None` if the agent does not give it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub tokens: Option<u64>,
    /// In US dollars.
    pub cost: Option<f64>,
}

impl Assignment {
    pub fn new(agent: Option<String>, prompt: String) -> Self {
        Self { agent, prompts: vec![prompt], conversation: None }
    }

    /// Another `agent` begins a conversation of its own.
    pub fn hand_to(&mut self, agent: Option<String>) {
        if agent.is_some() && agent != self.agent {
            self.agent = agent;
            self.conversation = None;
        }
    }
}

impl ConversationId {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let is_plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.:".contains(&it));
        let begins_well = text.starts_with(|it: char| it.is_ascii_alphanumeric());
        (is_plain && begins_well && text.len() <= 200).then(|| Self(text.to_owned()))
    }
}

impl fmt::Display for ConversationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.into_iter().chain(other.tokens).reduce(u64::saturating_add),
            cost: self.cost.into_iter().chain(other.cost).reduce(|a, b| a + b),
        }
    }

    /// What a running total has gained. One that has fallen must have started again from nothing.
    pub fn since(self, earlier: Self) -> Self {
        let has_fallen = match self.tokens {
            Some(_) => self.tokens < earlier.tokens,
            None => self.cost < earlier.cost,
        };
        if has_fallen {
            return self;
        }
        Self {
            tokens: self.tokens.map(|it| it - earlier.tokens.unwrap_or(0)),
            cost: self.cost.map(|it| (it - earlier.cost.unwrap_or(0.0)).max(0.0)),
        }
    }
}
