//! What the user has typed and not yet sent.

mod folder;
mod store;

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use treegate::RunId;

pub use self::folder::DraftFile;
pub use self::store::{Drafts, Kept};
use super::comments::Excerpt;
use super::task::Task;

/// The text of one box. Its fields are a stored format, whose version is in `folder.rs`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    #[serde(flatten)]
    pub subject: Subject,
    pub text: String,
    /// When it was begun, in microseconds since 1970. An edit does not change that.
    pub begun: u64,
}

/// What a text is typed for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    New(Task),
    Continue { run: RunId },
    Exec { run: RunId },
    Commit { runs: Vec<RunId> },
    Comment { run: RunId, excerpt: Box<Excerpt> },
}

impl Draft {
    pub fn begin(subject: Subject) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { subject, text: String::new(), begun: now.as_micros() as u64 }
    }

    /// Whether nothing has been typed that is worth keeping.
    pub fn is_blank(&self) -> bool {
        let has_names = matches!(&self.subject, Subject::New(task) if task.has_names());
        self.text.trim().is_empty() && !has_names
    }
}

impl Subject {
    pub fn run(&self) -> Option<&RunId> {
        match self {
            Self::New(_) => None,
            Self::Continue { run } | Self::Exec { run } | Self::Comment { run, .. } => Some(run),
            Self::Commit { runs } => runs.first(),
        }
    }

    /// Whether text that was typed for one is meant for the other too.
    pub fn is_like(&self, other: &Self) -> bool {
        matches!((self, other), (Self::New(_), Self::New(_))) || self == other
    }
}
