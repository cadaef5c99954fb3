//! Keeping alive the user's commits that the work store builds on.
//!
//! Each has a ref in the user's repository, unless a later one leads to it. One that the user has
//! since amended or deleted is copied into the store and loses its ref, so `git log --all` shows nothing for it.

use super::loose::is_loose_in;
use super::store::Store;
use super::{RefName, Repo};
use crate::error::Result;
use crate::fs::Lock;
use crate::ids::{CommitId, ObjectId};

/// What the user keeps alive anyway, as arguments of `git rev-list`.
const USERS: [&str; 4] = ["HEAD", "--branches", "--tags", "--remotes"];
pub(super) const BASES: &str = "refs/treegate-bases/";
pub(super) const ALL_BASES: &str = "--glob=refs/treegate-bases/*";

/// Refs that others make needless are deleted only beyond this many, since that locks all of the user's packed refs.
const SPARE_REFS: usize = 16;
/// After a larger rewrite of the history, the old one keeps its ref and is not copied.
const MAX_COMMITS: usize = 200;
const MAX_OBJECTS: usize = 10_000;

impl Repo {
    /// Makes sure that nothing which the user does to their repository takes `commit` from the store.
    pub fn take_in(&self, commit: &CommitId) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        if is_loose_in(&store.objects(), &commit.0) || self.find(&base_ref(commit))?.is_some() {
            return Ok(());
        }
        self.take_in_history(commit)
    }

    /// As [`take_in`](Self::take_in), for a commit that git may have put into the store without all that it needs.
    pub(super) fn take_in_history(&self, commit: &CommitId) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        let _lock = Lock::acquire(&store.lock_file())?;
        let known = [&USERS[..], &[ALL_BASES]].concat();
        let mut stretch = self.stretch(std::slice::from_ref(commit), &known)?;
        if stretch.commits.is_empty() {
            stretch.starts.push(commit.clone());
        }
        let has_new_base = self.add_bases(&stretch.starts)?;
        self.copy_to_store(store, self.objects_of(&stretch.commits)?)?;
        // A ref too many loses nothing.
        if has_new_base && let Err(error) = self.release_bases(store) {
            tracing::debug!("no base is released: {error}");
        }
        Ok(())
    }

    /// Deletes the refs of the bases that the user no longer has. The caller holds the store's lock.
    pub(super) fn release_bases(&self, store: &Store) -> Result<()> {
        let bases = self.bases()?;
        let left = self.stretch(&bases, &USERS)?;
        let mut needed = bases.clone();
        if left.commits.len() <= MAX_COMMITS {
            let objects = self.objects_of(&left.commits)?;
            if objects.len() <= MAX_OBJECTS {
                self.add_bases(&left.starts)?;
                self.copy_to_store(store, objects)?;
                needed.retain(|base| left.commits.iter().all(|(commit, _)| commit != base));
            }
        }
        if needed.len() > SPARE_REFS {
            needed = self.independent(&needed)?;
        }
        let needless = bases.iter().filter(|base| !needed.contains(base));
        self.sync_objects()?;
        self.delete_users_refs(&needless.map(base_ref).collect::<Vec<_>>())
    }

    /// For when the store has no work left.
    pub(super) fn delete_bases(&self) -> Result<()> {
        self.delete_users_refs(&self.refs(BASES)?)
    }

    fn bases(&self) -> Result<Vec<CommitId>> {
        let commit = |name: &RefName| ObjectId::parse(name.0.strip_prefix(BASES)?.as_bytes());
        Ok(self.refs(BASES)?.iter().filter_map(commit).map(CommitId).collect())
    }

    /// Returns whether any was new.
    fn add_bases(&self, commits: &[CommitId]) -> Result<bool> {
        let mut is_any_new = false;
        for commit in commits {
            if self.find(&base_ref(commit))?.is_none() {
                self.keep(&base_ref(commit), commit)?;
                is_any_new = true;
            }
        }
        Ok(is_any_new)
    }
}

fn base_ref(commit: &CommitId) -> RefName {
    RefName(format!("{BASES}{commit}"))
}
