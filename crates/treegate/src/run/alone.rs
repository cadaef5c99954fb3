//! For a pull request: taking a change off the user's uncommitted edits and unpushed commits.
//!
//! Afterwards nothing of theirs is in the work, not even as a side of a conflict.

use std::collections::BTreeSet;

use super::frozen::Frozen;
use super::generate::edits_inputs;
use crate::config::Scope;
use crate::error::{Error, Result};
use crate::git::{Author, Difference, Node};
use crate::history::Work;
use crate::ids::{CommitId, TreeId};

pub(super) const NEEDS_PRIVATE: &str = "the change needs your uncommitted edits or unpushed commits, which treegate never publishes. \
    Push those first. They are in";

/// The same change on a base that the branch has, whose last commit is `tip`. `own` are the worker's commits.
pub(super) fn alone(run: &Frozen, mut work: Work, own: &[Node], tip: &CommitId) -> Result<Work> {
    let repo = run.repo();
    let [old, new] = [repo.tree_of(&work.base)?, repo.tree_of(&work.capture)?];
    // Its base was pushed, and has since been squashed or rewritten.
    if work.is_public {
        return match repo.merge_trees(&old, &repo.tree_of(tip)?, &new) {
            Err(Error::Conflict { .. }) => Ok(work),
            tree => on_base(run, work, tip.clone(), &tree?),
        };
    }
    let base = repo.merge_base(&work.base, tip)?.ok_or_else(|| {
        Error::refused("the change shares no history with the remote's branch; give another with `--base BRANCH`")
    })?;
    let published = repo.tree_of(&base)?;
    let private = repo.diff(Some(&published), &old)?;
    let own_files = without_generated(run, [&old, &new], &private)?;
    let tree = repo
        .merge_trees(&old, &published, &own_files)
        .map_err(|it| it.because(NEEDS_PRIVATE.into()))?;
    if !private.is_empty() {
        // What a fixer has built from the user's files is built again.
        work.is_fixed = false;
        let builds = run.config.fixers().any(|it| it.scope == Scope::All);
        if builds || own_files != new || adds_and_removes_a_file(run, own, &new)? {
            work.heads.clear();
        }
    }
    if base == *tip {
        let _ = run.destination.left_out.set(private.into_iter().map(|it| it.path).collect());
    }
    on_base(run, work, base, &tree)
}

fn on_base(run: &Frozen, work: Work, base: CommitId, tree: &TreeId) -> Result<Work> {
    let parents = [std::slice::from_ref(&base), &work.heads].concat();
    let capture =
        run.repo().commit(tree, &parents, "treegate: the change alone", Author::Treegate)?;
    Ok(Work { base, capture, is_public: true, ..work })
}

/// `new` without its edits to the files that were generated from the user's `private` edits too. Those are made again.
fn without_generated(
    run: &Frozen,
    [old, new]: [&TreeId; 2],
    private: &[Difference],
) -> Result<TreeId> {
    let repo = run.repo();
    let edits = repo.diff(Some(old), new)?;
    let mut tree = new.clone();
    for generated in &run.config.generated {
        let paths = generated.paths.matcher()?;
        let made: Vec<_> = edits.iter().filter(|it| paths.matches(&it.path)).collect();
        if made.is_empty() || !edits_inputs(generated, private)? {
            continue;
        } else if !edits_inputs(generated, &edits)? {
            return Err(Error::conflict(NEEDS_PRIVATE, made.iter().map(|it| &it.path)));
        }
        tree = repo.edit(&tree, made.iter().map(|it| (&it.path, it.old.as_ref())))?;
    }
    Ok(tree)
}

/// A stray copy of one of the user's files would be in such a commit.
fn adds_and_removes_a_file(run: &Frozen, own: &[Node], last: &TreeId) -> Result<bool> {
    let repo = run.repo();
    let mut added = BTreeSet::new();
    for node in own {
        let [before, after] = repo.own_change(node)?;
        let differences = repo.diff(Some(&before), &after)?;
        added.extend(differences.into_iter().filter(|it| it.old.is_none()).map(|it| it.path));
    }
    Ok(repo.entries(last, &added)?.len() < added.len())
}
