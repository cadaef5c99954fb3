//! Merging changes onto the tip.

use super::{Captured, Contested, Stop, Stopped, Tip};
use crate::error::Error;
use crate::git::Repo;
use crate::history::{ChangeKind, Target};
use crate::ids::TreeId;

/// The tip with one or more changes merged onto it.
#[must_use]
pub(crate) struct Candidate {
    pub(super) tip: Tip,
    /// Each change with the tree that results from it.
    pub(super) changes: Vec<(Captured, TreeId)>,
}

impl Candidate {
    pub fn merge(repo: &Repo, tip: Tip, captured: Vec<Captured>) -> Result<Self, Stopped> {
        let mut changes: Vec<(Captured, TreeId)> = Vec::new();
        for change in captured {
            let onto = changes.last().map_or(&tip.tree, |(_, tree)| tree);
            let tree = merge_one(repo, &tip, onto, &change).map_err(|stop| stop.of(&change.run))?;
            changes.push((change, tree));
        }
        Ok(Self { tip, changes })
    }
}

/// `onto` is the tip's tree, or that with the changes ahead in the queue.
fn merge_one(repo: &Repo, tip: &Tip, onto: &TreeId, change: &Captured) -> Result<TreeId, Stop> {
    let Captured { base, capture, .. } = change;
    if change.is_left_behind(repo, &tip.head)? {
        return Err(Stop::NeedsReview);
    } else if change.must_fast_forward && !repo.is_ancestor(&tip.head.commit, capture)? {
        return Err(Stop::NeedsHooks);
    }
    let merged = match change.kind {
        // A branch is always first in its candidate, and its history decides the base.
        ChangeKind::Merge { .. } if tip.target != Target::Files => {
            repo.merge_commits(&tip.head.commit, capture)
        }
        _ => merge_files(repo, change, [&repo.tree_of(base)?, onto, &repo.tree_of(capture)?]),
    };
    let tree = merged.map_err(|error| match error {
        Error::Conflict { .. } => Stop::DoesNotMerge(Box::new(error)),
        error => error.into(),
    })?;
    let adds_commits = || {
        let branch = change.keeps_commits(&tip.target).then_some(capture);
        let merged = Vec::from_iter(branch.into_iter().chain(&change.upstream).cloned());
        repo.series(&merged, std::slice::from_ref(&tip.head.commit)).map(|it| !it.is_empty())
    };
    if tree == *onto && !adds_commits()? { Err(Stop::NothingToLand) } else { Ok(tree) }
}

/// A generated file that both sides have edited is a conflict, which the change's own run resolves.
fn merge_files(repo: &Repo, change: &Captured, trees: [&TreeId; 3]) -> Result<TreeId, Error> {
    let [base, onto, capture] = trees;
    let Some(contested) = Contested::find(repo, &change.generated, trees)? else {
        return repo.merge_trees(base, onto, capture);
    };
    // Any other conflict comes first, since it needs a worker.
    repo.merge_trees(base, onto, &contested.without)?;
    Err(Error::conflict("both sides have changed these generated files", &contested.paths))
}
