//! The definition of files that a command makes from others, such as lock files.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::gate::default_timeout;
use super::{Gate, Patterns, Program};

/// Files that a command makes again when their inputs change, and after a conflict.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Generated {
    /// The files, in gitignore syntax.
    pub paths: Patterns,
    /// The command that makes them. It runs in a sandbox that reaches the project's registries.
    pub run: Program,
    /// The files that they are made from, in gitignore syntax. A change to one runs the command too. By default, any manifest.
    #[serde(default)]
    pub from: Patterns,
    /// The folder to run it in, from the root of the repository.
    #[serde(default)]
    pub dir: PathBuf,
    /// How long it may take, such as "90s" or "10m".
    #[serde(default = "default_timeout", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub timeout: Duration,
    /// The services that it gets. By default, none.
    #[serde(default)]
    services: Vec<String>,
}

impl Generated {
    /// What reports call it.
    pub fn name(&self) -> String {
        let paths: Vec<_> = self.paths.lines().map(|it| it.trim_start_matches('/')).collect();
        format!("generate {}", paths.join(", "))
    }

    /// For the reports and the checks that it has in common with a gate.
    pub fn as_gate(&self) -> Gate {
        let Self { run, dir, timeout, services, .. } = self.clone();
        Gate { dir, timeout, services: Some(services), ..Gate::of(self.name(), run) }
    }

    pub(super) fn problem(&self) -> Option<String> {
        let problem = match self.paths.is_empty() {
            true => "its `paths` are empty; name the files that it makes".into(),
            false => self.as_gate().problem()?,
        };
        Some(format!("[[generated]]: {problem}"))
    }
}
