//! From saved work to a tree that may be gated: `Captured → Candidate → Vetted`.
//!
//! A candidate can hold the changes of several runs, each on top of the one before. The last is
//! that of the run which made the candidate.

mod generated;
mod merge;
mod parts;
mod picking;
mod rules;
mod self_starting;
mod spelling;
mod stop;
mod tip;
mod vet;

use serde::{Deserialize, Serialize};

pub(crate) use generated::Contested;
pub(crate) use merge::Candidate;
pub(crate) use parts::Part;
pub(crate) use rules::{Hold, Rules};
pub(crate) use self_starting::usual_patterns as self_starting_files;
pub(crate) use stop::{Cause, GateFailure, Stop, Stopped};
pub(crate) use tip::Tip;
pub(crate) use vet::{Vetted, VettedChange};

use crate::config::Patterns;
use crate::error::Result;
use crate::git::{Author, Difference, Head, Repo};
use crate::guard::Guard;
use crate::history::{ChangeKind, Dropped, Target};
use crate::ids::{CommitId, RunId};
use crate::plan::Gating;
use crate::report::GateReport;

/// A run's saved change, with all that any process needs to merge, vet, gate and land it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub(crate) struct Captured {
    pub run: RunId,
    pub base: CommitId,
    pub capture: CommitId,
    pub kind: ChangeKind,
    /// For the commit, if it lands as one.
    pub message: String,
    pub author: Author,
    pub rules: Rules,
    pub gating: Gating,
    /// The files that are made again in place of being merged.
    #[serde(default)]
    pub generated: Patterns,
    /// It is `None` for a change that is not guarded.
    #[serde(default)]
    pub guard: Option<Guard>,
    /// What its reviewers have said. None of it blocks the change.
    #[serde(default)]
    pub reviews: Vec<GateReport>,
    /// What its worker has dropped of other people's edits.
    #[serde(default)]
    pub dropped: Vec<Dropped>,
    /// Why it has to wait for the user, apart from its rules.
    #[serde(default)]
    pub holds: Vec<Hold>,
    /// The checkout's HEAD when the run began, if the change is for the checkout.
    #[serde(default)]
    pub began: Option<Head>,
    /// True if the repository has commit hooks, and they were not run because no commit was needed.
    #[serde(default)]
    pub must_fast_forward: bool,
    /// The last of the worker's commits, and whether the target is to get those.
    #[serde(default)]
    pub heads: Vec<CommitId>,
    #[serde(default)]
    pub keeps_heads: bool,
    /// The commits of a base branch that those have taken in.
    #[serde(default)]
    pub upstream: Vec<CommitId>,
}

impl Captured {
    /// Whether the checkout, whose HEAD is `now`, has left the branch on which the run began.
    pub fn is_left_behind(&self, repo: &Repo, now: &Head) -> Result<bool> {
        self.began.as_ref().map_or(Ok(false), |began| repo.has_left(began, now))
    }

    /// The base with what comes from upstream.
    pub fn own_base(&self, repo: &Repo) -> Result<CommitId> {
        repo.with_upstream(&self.base, &self.upstream)
    }

    /// The last of the worker's commits that the target is to get.
    pub fn kept_heads(&self) -> &[CommitId] {
        if self.keeps_heads { &self.heads } else { &[] }
    }

    pub fn differences(&self, repo: &Repo) -> Result<Vec<Difference>> {
        repo.diff(Some(&repo.tree_of(&self.base)?), &repo.tree_of(&self.capture)?)
    }

    /// Whether the change keeps to its rules as it is, before any merge.
    pub fn keeps_to_rules(&self, repo: &Repo) -> Result<bool> {
        let base = repo.tree_of(&self.own_base(repo)?)?;
        let capture = repo.tree_of(&self.capture)?;
        Ok(self.rules.vet(repo, &base, &capture).is_ok())
    }

    /// Whether the change would be held as it is, before any merge.
    pub fn needs_review(&self, repo: &Repo) -> Result<bool> {
        let base = repo.tree_of(&self.own_base(repo)?)?;
        let capture = repo.tree_of(&self.capture)?;
        let has_holds = || self.rules.vet(repo, &base, &capture).is_ok_and(|it| !it.1.is_empty());
        Ok(!self.holds.is_empty() || self.rules.can_hold() && has_holds())
    }

    /// Whether the commits of a branch are to become part of the target's history.
    pub fn keeps_commits(&self, target: &Target) -> bool {
        self.kind == ChangeKind::Merge { squash: false } && *target != Target::Files
    }
}
