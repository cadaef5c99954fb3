//! The definition of a fixer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::gate::default_timeout;
use super::{Gate, Patterns, Program};

/// A command, such as a formatter, that tidies a step's work before it is judged.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fixer {
    /// What reports call it.
    pub name: String,
    /// A shell line, or an array that is run without a shell.
    run: Program,
    /// Which of its edits join the change.
    #[serde(default)]
    pub scope: Scope,
    /// Skip it when the change touches none of these, in gitignore syntax.
    #[serde(default)]
    pub paths: Patterns,
    /// How long it may take, such as "90s" or "10m".
    #[serde(default = "default_timeout", with = "humantime_serde")]
    #[schemars(with = "String")]
    timeout: Duration,
    /// Variables to set for it.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The folder to run it in, from the root of the repository.
    #[serde(default)]
    dir: PathBuf,
    /// The services that it gets. By default, none.
    #[serde(default)]
    services: Vec<String>,
}

/// Which of a fixer's edits join the change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scope {
    /// Those to the paths that the step touched.
    #[default]
    Changed,
    /// All of them.
    All,
}

impl Fixer {
    /// It runs just as this gate would.
    pub fn as_gate(&self) -> Gate {
        let Self { name, run, paths, timeout, env, dir, services, .. } = self.clone();
        Gate { paths, timeout, env, dir, services: Some(services), ..Gate::of(name, run) }
    }
}
