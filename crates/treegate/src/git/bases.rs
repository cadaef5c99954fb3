//! Keeping alive the user's commits that the work store builds on.
//!
//! Each has a ref in the user's repository, unless a later one leads to it. One that the user has
//! since amended or deleted is copied into the store and loses its ref, so `git log --all` shows nothing for it.

use bstr::ByteSlice;

use super::loose::is_loose_in;
use super::store::Store;
use super::{RefName, Repo};
use crate::error::Result;
use crate::fs::{self, Lock};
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
        self.add_bases(&stretch.starts)?;
        self.copy_to_store(store, self.objects_of(&stretch.commits)?)
    }

    /// Releases bases if HEAD has moved since that was last done, and nobody else is doing it.
    pub fn release_bases_if_due(&self) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        let file = store.dir.join("released-at");
        let head = self.head()?.commit;
        if fs::read(&file)?.is_some_and(|it| it == head.as_str().as_bytes()) {
            return Ok(());
        }
        let Some(_lock) = Lock::try_acquire(&store.lock_file())? else { return Ok(()) };
        self.release_bases(store)?;
        fs::replace(&file, head.as_str().as_bytes())
    }

    /// Deletes the refs of the bases that the user no longer has. The caller holds the store's lock.
    pub(super) fn release_bases(&self, store: &Store) -> Result<()> {
        // A rewrite of the history can have moved a ref, so its name does not say where it is.
        let mut bases = Vec::new();
        for name in self.refs(BASES)? {
            bases.extend(self.find(&name)?.map(|commit| (name, commit)));
        }
        let commits: Vec<_> = bases.iter().map(|(_, commit)| commit.clone()).collect();
        if commits.is_empty() {
            return Ok(());
        }
        let left = self.stretch(&commits, &USERS)?.commits;
        let is_left = |base: &CommitId| left.iter().any(|(commit, _)| commit == base);

        let mut needed = Vec::new();
        let mut starts = Vec::new();
        for base in commits {
            let may_go = is_left(&base) && left.len() <= MAX_COMMITS;
            // One that cannot be copied keeps its ref, and that loses nothing.
            match may_go.then(|| self.copy_base(store, &base)) {
                Some(Ok(Some(own))) => starts.extend(own),
                _ => needed.push(base),
            }
        }
        if needed.len() > SPARE_REFS {
            needed = self.independent(&needed)?;
        }
        self.add_bases(&starts)?;
        self.sync_objects()?;
        bases.retain(|(_, commit)| !needed.contains(commit) && !starts.contains(commit));
        self.delete_users_refs(&bases.into_iter().map(|(name, _)| name).collect::<Vec<_>>())
    }

    /// Copies what `base` adds to the user's history, and returns the commits that it builds on
    /// there. It is `None` if the base has to stay with the user.
    fn copy_base(&self, store: &Store, base: &CommitId) -> Result<Option<Vec<CommitId>>> {
        let stretch = self.stretch(std::slice::from_ref(base), &USERS)?;
        // Without a ref, git would forget that a shallow clone's history ends there.
        if self.is_shallow() && stretch.commits.iter().any(|(_, parent)| parent.is_none()) {
            return Ok(None);
        }
        // This leaves out what a partial clone has never fetched, and lists each commit before all that it needs.
        let starts = stretch.starts.iter().map(CommitId::as_str);
        let except: Vec<_> = ["--topo-order", "--not"].into_iter().chain(starts).collect();
        let listed = self.walk_objects(std::slice::from_ref(base), &except)?;
        let objects: Vec<_> = listed.lines().rev().filter_map(ObjectId::parse).collect();
        if objects.len() > MAX_OBJECTS {
            return Ok(None);
        }
        self.copy_to_store(store, objects)?;
        Ok(Some(stretch.starts))
    }

    /// For when the store has no work left.
    pub(super) fn delete_bases(&self) -> Result<()> {
        self.delete_users_refs(&self.refs(BASES)?)
    }

    fn add_bases(&self, commits: &[CommitId]) -> Result<()> {
        for commit in commits {
            if self.find(&base_ref(commit))?.is_none() {
                self.keep(&base_ref(commit), commit)?;
            }
        }
        Ok(())
    }
}

fn base_ref(commit: &CommitId) -> RefName {
    RefName(format!("{BASES}{commit}"))
}
