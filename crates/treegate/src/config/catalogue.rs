//! The agents of the presets, of the user's settings and of the repository, taken together.

use super::Config;
use super::agent::{Definitions, Presets, presets};
use super::users::UsersFile;
use crate::error::Result;

/// Every agent that a repository can use.
pub(crate) struct Catalogue {
    /// The agent to use when none is named, if the settings choose one.
    pub default: Option<String>,
    /// The presets' names, in the order of preference.
    pub presets: Vec<String>,
    pub agents: Definitions,
}

impl Catalogue {
    /// A repository's definition takes the place of the user's, and that of a preset.
    pub fn load(config: &Config) -> Result<Self> {
        let (Presets { order, agents: presets }, users) = (presets()?, UsersFile::load()?);
        let mut agents = presets.clone();
        for (name, own) in users.agents.into_iter().chain(config.agents.clone()) {
            let preset = own.builds_on(&name).and_then(|it| presets.get(it)).cloned();
            agents.insert(name, own.over(preset.unwrap_or_default()));
        }
        Ok(Self { default: config.agent.clone().or(users.agent), presets: order, agents })
    }
}
