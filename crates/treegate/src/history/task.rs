//! What a run's worker was asked to do, kept so that the run can be continued.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Assignment;
use crate::config::Backend;
use crate::path::RepoPath;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    /// It is empty if the worker is an agent.
    pub command: Vec<Word>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Assignment>,
    /// Where the command ran, from the root of the checkout.
    pub subfolder: RepoPath,
    /// The variables from a pipeline's file. A library's caller may pass secrets, so its are not kept.
    pub env: Vec<(String, String)>,
    /// The commit message that the user gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub only: Vec<String>,
    pub keep_going: bool,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub require_changes: bool,
    pub sandbox: Option<Backend>,
    pub fence: bool,
    pub confine: Option<bool>,
}

/// One word of a command line.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Word {
    Text(String),
    Bytes(Vec<u8>),
}

impl Task {
    pub fn argv(&self) -> Vec<OsString> {
        let exact = |word: &Word| match word.clone() {
            Word::Text(text) => text.into(),
            Word::Bytes(bytes) => OsString::from_vec(bytes),
        };
        self.command.iter().map(exact).collect()
    }
}

impl From<&OsString> for Word {
    fn from(word: &OsString) -> Self {
        word.clone().into_string().map_or_else(|it| Self::Bytes(it.into_vec()), Self::Text)
    }
}

/// What a pipeline gives the worker of one of its runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handover {
    pub pipeline: crate::ids::RunId,
    pub items: Vec<String>,
    /// The names of the earlier steps' outputs that it can read.
    pub inputs: Vec<String>,
}
