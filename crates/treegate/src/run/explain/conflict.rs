//! Explaining a conflict: where the sides differ, and whose change got there first.

use crate::candidate::Captured;
use crate::error::Result;
use crate::git::{Conflict, Merged};
use crate::history::Landing;
use crate::ids::{CommitId, RunId, TreeId};
use crate::report::{ConflictReport, Hunk};
use crate::run::frozen::Frozen;
use crate::truncate::truncate_output;

/// A report describes so many paths, each with so many hunks of so many bytes.
const MAX_PATHS: usize = 20;
const MAX_HUNKS: usize = 3;
const MAX_HUNK_BYTES: usize = 1000;
/// How far back the other side is looked for, and how many merges that may cost for each path.
const MAX_LANDINGS: u32 = 200;
const MAX_SUSPECTS: usize = 4;

pub(super) fn conflicts(run: &Frozen, change: &Captured) -> Result<Vec<ConflictReport>> {
    let repo = run.repo();
    let tip = run.destination.trial_alone(change, run.events(), run.cancel())?.tip;
    let sides = [repo.tree_of(&change.base)?, repo.tree_of(&change.capture)?];
    let Merged { tree, conflicts } =
        repo.merge_with_markers([&sides[0], &tip.tree, &sides[1]], run.id())?;
    let mut landings = run.runtime.site.history.latest_landings(MAX_LANDINGS)?;
    landings.retain(|it| it.is_on(&run.destination.target, &run.runtime.site.worktree_name()));
    let describe = |conflict: &Conflict| {
        let hunks = repo.hunks(&tree, &conflict.path)?.into_iter().take(MAX_HUNKS);
        let hunk =
            |(line, text): (_, String)| Hunk { line, text: truncate_output(&text, MAX_HUNK_BYTES) };
        Ok(ConflictReport {
            path: crate::git::before_moved_aside(&conflict.path).to_string(),
            description: conflict.description.clone(),
            hunks: hunks.map(hunk).collect(),
            lost_to: lost_to(run, conflict, &sides, &landings).ok().flatten(),
        })
    };
    conflicts.iter().take(MAX_PATHS).map(describe).collect()
}

/// The latest of the `landings` after which the change has this conflict, and before which it did not.
fn lost_to(
    run: &Frozen,
    conflict: &Conflict,
    [base, capture]: &[TreeId; 2],
    landings: &[Landing],
) -> Result<Option<RunId>> {
    let repo = run.repo();
    let paths = || conflict.related.iter().chain([&conflict.path]);
    let entries = |commit: &CommitId| repo.entries(&repo.tree_of(commit)?, paths());
    // Only these paths are taken from the commit, so that each merge is a small one.
    let conflicts_with = |commit: &CommitId| -> Result<bool> {
        let entries = entries(commit)?;
        let onto = repo.edit(base, paths().map(|path| (path, entries.get(path))))?;
        Ok(repo.merge_trees(base, &onto, capture).is_err())
    };
    let in_base = repo.entries(base, paths())?;
    let mut suspects = 0;
    for Landing { run, before, after, .. } in landings {
        let old = entries(before)?;
        let new = entries(after)?;
        if new == in_base || suspects == MAX_SUSPECTS {
            break;
        } else if old != new && conflicts_with(after)? && !conflicts_with(before)? {
            return Ok(Some(run.clone()));
        }
        suspects += usize::from(old != new);
    }
    Ok(None)
}
