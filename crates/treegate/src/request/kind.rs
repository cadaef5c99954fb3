//! What kind of thing a request is for.

use serde::{Deserialize, Serialize};

use super::worker::Worker;
use crate::ids::RunId;
use crate::report::RunKind;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// A worker makes the change.
    Work(Worker),
    /// The change is saved already: the parent's work, or all of an atomic pipeline's.
    Apply,
    /// The change is some of the paths of the parent's work.
    ApplyPart,
    Undo(Undone),
    Merge,
    /// The gates run on the checkout's files, and there is no change.
    Check {
        is_cold: bool,
    },
    /// Slots are made ready for later runs.
    Warm,
    /// A pull request is followed.
    Follow,
    /// These two stand for a group of runs, and are no runs themselves.
    Pipeline,
    BestOf,
}

/// What an undo takes back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Undone {
    /// The run or the pipeline that the user has named.
    pub id: RunId,
    /// The runs whose landings those are.
    pub runs: Vec<RunId>,
}

impl Kind {
    /// What a report calls it.
    pub fn word(&self) -> RunKind {
        match self {
            Self::Work(Worker::Agent(_)) => RunKind::Do,
            Self::Work(_) => RunKind::Run,
            Self::Apply | Self::ApplyPart => RunKind::Apply,
            Self::Undo(_) => RunKind::Undo,
            Self::Merge => RunKind::Merge,
            Self::Check { .. } => RunKind::Check,
            Self::Warm => RunKind::Warm,
            Self::Follow => RunKind::Follow,
            Self::Pipeline => RunKind::Pipeline,
            Self::BestOf => RunKind::BestOf,
        }
    }
}
