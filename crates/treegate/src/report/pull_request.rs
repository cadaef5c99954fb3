//! What a report says of a pull request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::words;
use crate::ids::RunId;

/// A branch that has been pushed, and its pull request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PullRequest {
    /// Its page. There is none if the remote is at no forge that treegate knows.
    pub url: Option<String>,
    /// Its number, likewise.
    pub number: Option<u64>,
    /// The branch that has the change.
    pub branch: String,
    /// The branch that it is to be merged into.
    pub base: String,
    /// How it stood when treegate last looked.
    pub state: PullRequestState,
    /// What the remote printed during the push.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remote_said: String,
    /// The task's runs whose changes are in the checkout too, as files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_checkout: Vec<RunId>,
}

words!(
    /// How a pull request stands.
    #[derive(JsonSchema)]
    PullRequestState {
        /// The branch is pushed, and no pull request is known.
        Pushed = "pushed",
        /// It is open, and no check is known.
        Open = "open",
        /// Some of its checks have not ended.
        Pending = "pending",
        /// Its checks have passed.
        Green = "green",
        /// One of its checks has failed.
        Failing = "failing",
        /// It conflicts with its base.
        Conflict = "conflict",
        /// It has been merged.
        Merged = "merged",
        /// It has been closed without a merge.
        Closed = "closed",
    }
);

impl PullRequestState {
    /// Whether it has been merged or closed.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Merged | Self::Closed)
    }
}
