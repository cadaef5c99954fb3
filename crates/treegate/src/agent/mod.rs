//! Coding agents: which one to run, with which command, and what its output means.

mod allowance;
mod command;
mod login;
mod mcp;
mod output;
mod saved;
mod settings;
mod state;
mod telemetry;
mod verdict;

pub(crate) use command::{Command, Form, Input, Opening, Places};
pub(crate) use login::StoredLogin;
pub(crate) use output::{Calls, Errand, Failure, Refusals, Said, Transcript, Trouble};
pub(crate) use state::{Means, State, carry_over};
pub(crate) use telemetry::Telemetry;

use std::path::Path;

use crate::config::{Catalogue, Config, Definition, Format, Program, Protocol, nearest};
use crate::error::{Error, Result};
use crate::path::RepoPath;
use crate::process::Stream;

/// An agent that is defined, and is installed as far as can be told.
#[derive(Clone, Debug)]
pub(crate) struct Agent {
    pub name: String,
    definition: Definition,
}

impl Agent {
    /// Without a `name`, it is the one that the settings choose, or else the first that is installed.
    pub fn choose(config: &Config, name: Option<&str>) -> Result<Self> {
        let catalogue = Catalogue::load(config)?;
        let Some(name) = name.or(catalogue.default.as_deref()) else {
            return installed(&catalogue).next().ok_or_else(|| none_installed(&catalogue));
        };
        let names = || catalogue.agents.keys().map(String::as_str);
        let definition = catalogue.agents.get(name).cloned().ok_or_else(|| {
            let all = names().collect::<Vec<_>>().join(", ");
            Error::usage(format!(
                "there is no agent `{name}`{} These are defined: {all}",
                nearest(name, names())
            ))
        })?;
        let agent = Self { name: name.to_owned(), definition };
        let Some(program) = agent.missing_program() else { return Ok(agent) };
        let how = agent.definition.install.as_ref().map(|it| format!(". To install it: {it}"));
        Err(Error::refused(format!(
            "agent `{name}` needs the program `{program}`, which is not on PATH{}",
            how.unwrap_or_default()
        )))
    }

    /// The names of all that are installed.
    pub fn available(config: &Config) -> Result<Vec<String>> {
        Ok(installed(&Catalogue::load(config)?).map(|it| it.name).collect())
    }

    pub fn can_resume(&self) -> bool {
        self.definition.resume.is_some() || self.definition.protocol.is_some()
    }

    pub fn takes_overlapping_prompts(&self) -> bool {
        self.definition.overlapping_prompts == Some(true)
    }

    pub fn require_interface(&self) -> Result<()> {
        match self.definition.interactive {
            Some(_) => Ok(()),
            None => Err(Error::usage(format!(
                "agent `{0}` has no terminal interface for `-i`; give its command as `interactive` under [agents.{0}]",
                self.name
            ))),
        }
    }

    fn format(&self) -> Format {
        match self.definition.protocol {
            Some(Protocol::Acp) => Format::Acp,
            None => self.definition.output.unwrap_or_default(),
        }
    }

    /// A budget that cannot be kept to is refused.
    pub fn accept_budget(&self, budget: Option<f64>) -> Result<()> {
        let usually = self.format() == Format::Acp;
        match budget {
            Some(budget) if !(budget > 0.0 && budget.is_finite()) => Err(Error::usage(format!(
                "a budget is a number of US dollars above 0, not {budget}"
            ))),
            Some(_) if !self.definition.reports_cost.unwrap_or(usually) => {
                Err(Error::usage(format!(
                    "agent `{}` reports no cost, so it cannot be given a budget; `--timeout` and `--retries` bound any agent",
                    self.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether what its commands print is on this `stream`. The rest is about its own chores.
    pub fn shows_commands_on(&self, stream: Stream) -> bool {
        match self.format() {
            Format::Text => true,
            Format::Claude | Format::Codex | Format::Gemini | Format::Acp => {
                stream == Stream::Output
            }
            Format::Aider => false,
        }
    }

    /// What it makes in a project that is no part of its work.
    pub fn leaves(&self) -> impl Iterator<Item = RepoPath> {
        self.definition.leaves.iter().flatten().map(|it| RepoPath::new(it.trim_matches('/')))
    }

    /// `root` is the path by which it knows the project.
    pub fn transcript(&self, root: &Path) -> Transcript {
        Transcript::new(self.format(), root.to_owned())
    }

    /// A program that is given by its path may be in the slot alone, so it is not looked for.
    fn missing_program(&self) -> Option<&String> {
        let Some(Program::Words(words)) = &self.definition.run else { return None };
        let path = self.definition.env.get("PATH").map(Into::into).or(std::env::var_os("PATH"));
        words.first().filter(|it| !it.contains('/') && which::which_in(it, path, "/").is_err())
    }
}

/// The presets come first.
fn installed(catalogue: &Catalogue) -> impl Iterator<Item = Agent> {
    let Catalogue { presets, agents, .. } = catalogue;
    let names = presets.iter().chain(agents.keys().filter(|name| !presets.contains(name)));
    names
        .filter_map(|name| {
            Some(Agent { name: name.clone(), definition: agents.get(name)?.clone() })
        })
        .filter(|agent| agent.missing_program().is_none())
}

fn none_installed(Catalogue { presets, agents, .. }: &Catalogue) -> Error {
    let commands = presets.iter().filter_map(|name| agents.get(name)?.install.as_ref());
    Error::refused(format!(
        "no coding agent is installed. Get one of these and log in to it, or define your own under [agents.NAME]:\n{}",
        commands.map(|it| format!("\n  {it}")).collect::<String>()
    ))
}
