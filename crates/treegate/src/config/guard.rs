//! The settings under `[guard]`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Patterns;

/// The guard holds a change that passes only with its own edits to the tests, or that loses tests.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GuardSettings {
    /// Whose changes are guarded.
    #[serde(rename = "for")]
    pub guarded: Guarded,
    /// What judges a change, beside the usual test files and the runners' settings, in gitignore syntax.
    pub paths: Patterns,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Guarded {
    /// Those that an agent has worked on.
    #[default]
    Agents,
    /// Every change but an undo.
    All,
    /// No change. The runners are then not asked to name their tests either.
    None,
}
