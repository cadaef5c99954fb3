//! Which landings are in the checkout's files and not yet in a commit, be that treegate's or the user's own.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::git::{Difference, Repo};
use crate::history::{Landing, RunRecord, Target};
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::site::Site;

/// So many of the latest landings are looked at.
const MAX_LANDINGS: u32 = 200;

/// Their runs, oldest first. No lock is taken, and no file is read that they have not changed.
pub(crate) fn uncommitted(site: &Site) -> Result<Vec<RunRecord>> {
    let repo = &site.repo;
    let undone = site.history.undone()?;
    let head = repo.head()?;
    let in_head = repo.tree_of(&head.commit)?;
    let mut landings = site.history.latest_landings(MAX_LANDINGS)?;
    landings.retain(|it| {
        it.target == Target::Files && it.worktree == site.worktree_name() && it.committed.is_none()
    });
    // A run and its undo cancel out, unless a commit has come between them.
    let cancelled: Vec<_> = landings.iter().filter_map(|it| undone.get(&it.run)).collect();
    let stands = |it: &&Landing| !undone.contains_key(&it.run) && !cancelled.contains(&&it.run);
    // The trees of an old landing may have been pruned.
    let with_change = |it| Some((it, Change::of(repo, it).ok()?));
    let changes: Vec<_> = landings.iter().rev().filter(stands).filter_map(with_change).collect();

    let paths: BTreeSet<_> = changes.iter().flat_map(|it| it.1.paths()).cloned().collect();
    let committed = repo.entries(&in_head, &paths)?;
    let now = repo.files_now(&in_head, &paths)?;
    let mut open = BTreeSet::new();
    let mut records = Vec::new();
    for (landing, change) in &changes {
        let is_edited = |it: &&Difference| {
            now.get(&it.path) != committed.get(&it.path)
                && committed.get(&it.path) != it.new.as_ref()
        };
        if !change.differences.iter().any(|it| is_edited(&it)) {
            continue;
        }
        let Some(record) = site.history.record(&landing.run)? else { continue };
        let builds_on_open = change.paths().any(|it| open.contains(it));
        let is_untouched = || {
            let then = repo.tree_of(&record.report.original_head).ok()?;
            let then = repo.entries(&then, change.paths()).ok()?;
            Some(change.paths().all(|it| then.get(it) == committed.get(it)))
        };
        let is_open = is_untouched() == Some(true)
            || match repo.merge_trees(&change.old, &in_head, &change.new) {
                Ok(merged) => merged != in_head,
                // Either its lines have been committed and changed again, or it builds on uncommitted ones.
                Err(Error::Conflict { .. }) => builds_on_open,
                Err(error) => return Err(error),
            };
        if is_open {
            open.extend(change.paths());
            records.push(record);
        }
    }
    Ok(records)
}

struct Change {
    old: TreeId,
    new: TreeId,
    differences: Vec<Difference>,
}

impl Change {
    fn of(repo: &Repo, landing: &Landing) -> Result<Self> {
        let [old, new] = landing.sides(repo)?;
        Ok(Self { differences: repo.diff(Some(&old), &new)?, old, new })
    }

    fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.differences.iter().map(|it| &it.path)
    }
}
