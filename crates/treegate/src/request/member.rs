//! A run's place in a group: a pipeline, or the attempts of `--best-of`.

use serde::{Deserialize, Serialize};

use crate::git::Head;
use crate::ids::{CommitId, RunId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Member {
    /// The group's id.
    pub id: RunId,
    pub part: Part,
    /// The checkout's HEAD when the group began. Its runs stay with that branch.
    pub head: Option<Head>,
    /// In an atomic pipeline: the commit at which its private tip began.
    pub private_start: Option<CommitId>,
}

/// What a run does for its group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    /// The work of a pipeline's step, for the items in its handover.
    Step { id: String, is_optional: bool, is_gated_at_end: bool },
    /// It lists the items of that step.
    Items { id: String, is_optional: bool },
    /// It lands all of an atomic pipeline.
    Whole,
    /// One of the attempts of `--best-of`, counted from 0.
    Attempt(usize),
}

impl Part {
    /// Whether its failure fails nothing.
    pub fn is_optional(&self) -> bool {
        matches!(self, Self::Step { is_optional: true, .. } | Self::Items { is_optional: true, .. })
    }
}
