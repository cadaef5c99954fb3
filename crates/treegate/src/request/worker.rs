//! Who makes a run's change.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};

use super::conversation::Assignment;
use crate::error::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Worker {
    Command(Words),
    Agent(Assignment),
    /// The user, in their shell.
    Shell,
    /// A command that prints the items of a pipeline's step. Nothing of it lands.
    Lister(Words),
    /// A function of the library's caller.
    Closure,
    /// Whoever holds the run's `StepContext`.
    Caller,
}

/// A program and its arguments. There is at least one word.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Words(Vec<Word>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Word {
    Text(String),
    Bytes(Vec<u8>),
}

impl Worker {
    pub fn assignment(&self) -> Option<&Assignment> {
        match self {
            Self::Agent(assignment) => Some(assignment),
            _ => None,
        }
    }

    pub fn can_run_again(&self) -> bool {
        matches!(self, Self::Command(_) | Self::Agent(_))
    }

    /// Whether treegate starts it. Only then can it be fenced or confined.
    pub fn is_a_program(&self) -> bool {
        !matches!(self, Self::Closure | Self::Caller)
    }

    /// Whether it counts towards `max_workers`. A caller may hold several steps, and would wait for itself.
    pub fn takes_a_seat(&self) -> bool {
        !matches!(self, Self::Shell | Self::Caller)
    }
}

impl Words {
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        let word = |word: OsString| match word.into_string() {
            Ok(text) => Word::Text(text),
            Err(bytes) => Word::Bytes(bytes.into_vec()),
        };
        let words: Vec<_> = argv.into_iter().map(|it| word(it.into())).collect();
        if words.is_empty() { Err(Error::usage("the command is empty")) } else { Ok(Self(words)) }
    }

    pub fn argv(&self) -> Vec<OsString> {
        let exact = |word: &Word| match word.clone() {
            Word::Text(text) => text.into(),
            Word::Bytes(bytes) => OsString::from_vec(bytes),
        };
        self.0.iter().map(exact).collect()
    }
}
