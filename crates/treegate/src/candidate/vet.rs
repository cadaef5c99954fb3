//! `Candidate → Vetted`: each change keeps to its rules. Paths that lead out of the checkout or into
//! `.git` never get this far: the diff itself rejects them.

use super::{Candidate, Captured, Hold, Part, Stop, Stopped, Tip};
use crate::git::{Difference, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::report::Land;

/// A candidate in which every change meets its rules. Only these can be gated.
#[must_use]
pub(crate) struct Vetted {
    tip: Tip,
    changes: Vec<VettedChange>,
}

/// One run's change within a candidate: from the tree `before` to the tree `after`.
pub(crate) struct VettedChange {
    captured: Captured,
    before: TreeId,
    /// The same with what the change has merged from upstream. Its rules, its reviewers and the guard judge it against this.
    own_before: TreeId,
    after: TreeId,
    differences: Vec<Difference>,
    /// Those of the differences, and those that differ inside its submodules.
    paths: Vec<RepoPath>,
    holds: Vec<Hold>,
}

impl Candidate {
    /// If the candidate `is_for_landing`, a change that a rule holds stops here.
    pub fn vet(self, repo: &Repo, land: Land, is_for_landing: bool) -> Result<Vetted, Stopped> {
        let tip = self.tip;
        let mut changes = Vec::<VettedChange>::new();
        for (captured, after) in self.changes {
            let before = changes.last().map_or(&tip.tree, |change| &change.after).clone();
            let vet = || {
                // A change with commits is always first in its candidate.
                let own_before = match &captured.upstream[..] {
                    [_, ..] if changes.is_empty() => {
                        repo.tree_of(&repo.with_upstream(&tip.head.commit, &captured.upstream)?)?
                    }
                    _ => before.clone(),
                };
                let (mut parts, mut holds) = captured.rules.vet(repo, &own_before, &after)?;
                if own_before != before {
                    parts = Part::all(repo, &before, &after)?;
                }
                holds.extend(captured.holds.iter().cloned());
                if is_for_landing && !holds.is_empty() {
                    return Err(Stop::NeedsReview);
                }
                let all = parts
                    .iter()
                    .flat_map(|part| part.differences.iter().map(|it| part.in_checkout(&it.path)));
                let paths = all.collect();
                let differences = parts.swap_remove(0).differences;
                super::spelling::refuse_respelling(repo, [&before, &after], &differences)?;
                // The landing checks this again. Here it spares the gates a change that cannot land.
                if changes.is_empty() && land != Land::None && holds.is_empty() {
                    tip.admits(repo, &differences)?;
                }
                Ok((own_before, differences, paths, holds))
            };
            let (own_before, differences, paths, holds) =
                vet().map_err(|stop| stop.of(&captured.run))?;
            changes.push(VettedChange {
                captured,
                before,
                own_before,
                after,
                differences,
                paths,
                holds,
            });
        }
        Ok(Vetted { tip, changes })
    }
}

impl Vetted {
    pub fn tip(&self) -> &Tip {
        &self.tip
    }

    pub fn into_parts(self) -> (Tip, Vec<VettedChange>) {
        (self.tip, self.changes)
    }
}

impl VettedChange {
    pub fn captured(&self) -> &Captured {
        &self.captured
    }

    pub fn before(&self) -> &TreeId {
        &self.before
    }

    pub fn own_before(&self) -> &TreeId {
        &self.own_before
    }

    pub fn after(&self) -> &TreeId {
        &self.after
    }

    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    pub fn paths(&self) -> &[RepoPath] {
        &self.paths
    }

    pub fn holds(&self) -> &[Hold] {
        &self.holds
    }
}
