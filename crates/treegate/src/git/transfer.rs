//! Copying objects between the work store and the user's repository.
//!
//! Git writes no object that it can borrow, even one that the user's next `git gc` will remove. So a
//! commit enters the store only after all that it adds to its parents. The other way, a commit is
//! handed out before a ref, a worktree or an index of the user's repository names it.

use std::collections::HashSet;
use std::path::PathBuf;

use bstr::ByteSlice;

use super::loose::{is_loose_in, loose_file};
use super::output::parse_id;
use super::store::Store;
use super::{Entry, Mode, Repo};
use crate::error::Result;
use crate::ids::{CommitId, ObjectId, TreeId};

/// The commits that lead from some that are known to those that are wanted.
#[derive(Default)]
pub(super) struct Stretch {
    /// Each comes with its first parent, and after all of its parents.
    pub commits: Vec<(CommitId, Option<CommitId>)>,
    /// The known commits that those build on.
    pub starts: Vec<CommitId>,
}

impl Repo {
    /// Gives the store what a new commit of `tree` on these `parents` needs.
    pub(super) fn take_in_for(&self, tree: &TreeId, parents: &[CommitId]) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        parents.iter().try_for_each(|parent| self.take_in(parent))?;
        let old = parents.first().map(|parent| self.tree_of(parent)).transpose()?;
        let lacking = self.lacking_in(store, self.objects_added(old, tree)?)?;
        self.fetch_missing(&[tree], Some(&lacking))?;
        self.copy_objects(&lacking, [self.users_objects(), store.objects()])
    }

    /// Copies into the store those of the `objects` that it only borrows.
    pub(super) fn copy_to_store(&self, store: &Store, objects: Vec<ObjectId>) -> Result<()> {
        let lacking = self.lacking_in(store, objects)?;
        self.copy_objects(&lacking, [self.users_objects(), store.objects()])
    }

    /// Gives the user's repository `commit`, with all that it needs beyond HEAD and what is `known` there.
    pub(super) fn hand_out(&self, commit: &CommitId, known: Option<&CommitId>) -> Result<()> {
        let users = self.users_objects();
        if self.store.is_none() || is_loose_in(&users, &commit.0) {
            return Ok(());
        }
        if self.own_among(vec![commit.0.clone()])?.is_empty() {
            return Ok(());
        }
        let known: Vec<_> = known.map(CommitId::as_str).into_iter().chain(["HEAD"]).collect();
        let mut commits = self.stretch(std::slice::from_ref(commit), &known)?.commits;
        commits.retain(|(commit, _)| !is_loose_in(&users, &commit.0));
        self.hand_out_objects(self.objects_of(&commits)?)
    }

    /// Gives the user's repository those of the `objects` that the store has of its own.
    pub(super) fn hand_out_objects(&self, mut objects: Vec<ObjectId>) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        let users = self.users_objects();
        objects.retain(|id| !is_loose_in(&users, id));
        self.copy_objects(&self.own_among(objects)?, [store.objects(), users])
    }

    /// Gives the user's repository the objects of `entries`, which one of its indexes is about to get.
    pub fn hand_out_entries<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<()> {
        self.hand_out_objects(entries.into_iter().map(|entry| entry.id.clone()).collect())?;
        self.sync_objects()
    }

    /// What leads to the `wanted` commits from those that the arguments in `known` name for `git rev-list`.
    pub(super) fn stretch(&self, wanted: &[CommitId], known: &[&str]) -> Result<Stretch> {
        wanted.iter().try_for_each(|commit| self.require(&commit.0))?;
        // A broken or unborn branch of the user's must stop nothing.
        let git = self.git("rev-list").args(["--ignore-missing", "--topo-order", "--reverse"]);
        let git = git.args(["--parents", "--boundary"]).args(wanted.iter().map(CommitId::as_str));
        let output = git.arg("--not").args(known).arg("--").run()?;

        let mut stretch = Stretch::default();
        let parse = |word: &[u8]| parse_id("rev-list", word).map(CommitId);
        for line in output.lines() {
            let mut words = line.split_str(" ");
            let first = words.next().unwrap_or_default();
            match first.strip_prefix(b"-") {
                Some(start) => stretch.starts.push(parse(start)?),
                None => stretch.commits.push((parse(first)?, words.next().map(parse).transpose()?)),
            }
        }
        Ok(stretch)
    }

    /// Each commit, after the objects that it adds to its first parent.
    pub(super) fn objects_of(
        &self,
        commits: &[(CommitId, Option<CommitId>)],
    ) -> Result<Vec<ObjectId>> {
        let mut objects = Vec::new();
        for (commit, parent) in commits {
            let old = parent.as_ref().map(|parent| self.tree_of(parent)).transpose()?;
            objects.extend(self.objects_added(old, &self.tree_of(commit)?)?);
            objects.push(commit.0.clone());
        }
        Ok(objects)
    }

    /// The trees and blobs that `new` adds to `old`, the innermost first. Unlike a diff, this refuses no path.
    fn objects_added(&self, old: Option<TreeId>, new: &TreeId) -> Result<Vec<ObjectId>> {
        let mut added = Vec::new();
        let mut known = HashSet::new();
        let mut seen = HashSet::new();
        let mut pending = vec![[old.map(Entry::tree), Some(Entry::tree(new.clone()))]];
        while let Some(sides) = pending.pop() {
            let [old, new] = sides.map(|side| side.filter(|entry| entry.mode != Mode::Submodule));
            let ids = [&old, &new].map(|side| side.as_ref().map(|entry| entry.id.clone()));
            if ids[0] == ids[1] || !seen.insert(ids.clone()) {
                continue;
            }
            let [old_id, new_id] = ids;
            known.extend(old_id);
            added.extend(new_id);
            let old = self.listing(old.and_then(Entry::into_tree).as_ref())?;
            let new = self.listing(new.and_then(Entry::into_tree).as_ref())?;
            pending.extend(old.differences(&new).into_iter().map(|(_, sides)| sides));
        }
        // What has only moved is the parent's.
        Ok(added.into_iter().rev().filter(|id| known.insert(id.clone())).collect())
    }

    fn lacking_in(&self, store: &Store, mut objects: Vec<ObjectId>) -> Result<Vec<ObjectId>> {
        let folder = store.objects();
        objects.retain(|id| !is_loose_in(&folder, id));
        if !objects.is_empty() {
            let packs = store.packs(self.hash)?;
            objects.retain(|id| packs.iter().all(|(_, packed)| !packed.contains(id)));
        }
        Ok(objects)
    }

    /// Those of the `objects` that the store does not borrow.
    fn own_among(&self, mut objects: Vec<ObjectId>) -> Result<Vec<ObjectId>> {
        let Some(store) = &self.store else { return Ok(Vec::new()) };
        let borrowed: HashSet<_> = self.lacking_in(store, objects.clone())?.into_iter().collect();
        objects.retain(|id| !borrowed.contains(id));
        Ok(objects)
    }

    /// The copies get their names in the order given.
    fn copy_objects(&self, objects: &[ObjectId], [from, to]: [PathBuf; 2]) -> Result<()> {
        self.write_objects_in(to, |drafts| {
            for id in objects {
                let is_linked = is_loose_in(&from, id) && drafts.link(id, &loose_file(&from, id));
                if !is_linked {
                    drafts.copy(id)?;
                }
            }
            Ok(())
        })
    }
}
