//! What a power cut leaves when objects and refs were not synced: empty files where they should be.
//!
//! Git takes a file with an object's name for that object, and does not write it again. So where
//! treegate needs to write an object whose file is empty, it removes the file first.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::loose::loose_files;
use super::{Entry, Mode, RefName, Repo};
use crate::error::{Error, Result};
use crate::fs::{self, FileKind, Stat};
use crate::ids::{CommitId, ObjectId, TreeId};
use crate::path::RepoPath;

impl Repo {
    /// Fails if anything that `new` adds to `old` is missing, as after a `git gc --prune=now`.
    pub fn require_change(&self, old: &TreeId, new: &TreeId) -> Result<()> {
        let mut entries = vec![Entry::tree(new.clone())];
        self.walk(&RepoPath::default(), Some(old), Some(new), &mut |it| entries.extend(it.new))?;
        let is_loose = |id| self.object_file(id).is_some_and(|file| !is_empty(&file));
        let mut doubtful =
            entries.iter().filter(|it| it.mode != Mode::Submodule && !is_loose(&it.id));
        doubtful.try_for_each(|entry| self.require(&entry.id))
    }

    pub fn empty_objects(&self) -> Vec<PathBuf> {
        let files = self.object_folders().into_iter().flat_map(|objects| loose_files(&objects));
        let is_object = |file: &PathBuf| {
            file.file_name().is_some_and(|name| name.len() == 2 * self.hash.length() - 2)
        };
        files.filter(|file| is_object(file) && is_empty(file)).collect()
    }

    /// Treegate's refs that cannot be read, or that lead to an object that cannot.
    pub fn broken_refs(&self) -> Result<Vec<RefName>> {
        let mut names = self.refs(RefName::OWN)?;
        // Git does not list a ref whose file is empty.
        let store = self.store_path();
        for file in fs::list(&store.join(RefName::OWN)).iter().flat_map(|kind| fs::list(kind)) {
            let name = file.strip_prefix(&store).ok().and_then(Path::to_str);
            names.extend(name.map(|name| RefName(name.to_owned())));
        }
        names.sort_by(|a, b| a.0.cmp(&b.0));
        names.dedup();

        let commits: Vec<_> = names.iter().map(|name| self.find(name).ok().flatten()).collect();
        let readable: Vec<_> = commits.iter().flatten().cloned().collect();
        let except = self.all_but_head();
        self.walk_objects(&[], except)?;
        let broken =
            self.broken_among(&readable, except, &self.empty_objects().into_iter().collect());
        let is_broken =
            |commit: &Option<CommitId>| commit.as_ref().is_none_or(|it| broken.contains(it));
        Ok(names
            .into_iter()
            .zip(commits)
            .filter(|(_, it)| is_broken(it))
            .map(|(name, _)| name)
            .collect())
    }

    /// What HEAD leads to need not be checked, unless HEAD is unborn or broken itself.
    fn all_but_head(&self) -> &'static [&'static str] {
        let except = &["--not", "HEAD"];
        if self.walk_objects(&[], except).is_ok() { except } else { &[] }
    }

    /// Fails if `new` adds an object to `old` whose file is empty.
    pub fn refuse_empty_objects(&self, old: &TreeId, new: &TreeId) -> Result<()> {
        let damaged = "the change has an object that a crash left empty; `treegate doctor` says more, and running the step again replaces it";
        if self.adds_empty_object(Some(old), new) { Err(Error::refused(damaged)) } else { Ok(()) }
    }

    /// The file of a ref that is so broken that git will not delete it.
    pub fn unreadable_ref_file(&self, name: &RefName) -> Option<PathBuf> {
        let file = self.ref_file(name);
        let text = std::fs::read(&file).ok()?;
        ObjectId::parse(text.trim_ascii()).is_none().then_some(file)
    }

    /// Removes the lock of one of treegate's refs, and the ref if it cannot be read. Returns
    /// whether there was either.
    pub(super) fn clear_own_ref(&self, name: &RefName) -> Result<bool> {
        let lock = Some(self.ref_lock_file(name)).filter(|lock| lock.exists());
        let files: Vec<_> = lock.into_iter().chain(self.unreadable_ref_file(name)).collect();
        files.iter().try_for_each(|file| fs::remove_file(file)).map(|()| !files.is_empty())
    }

    /// Removes the file of an object that has just been written, if it is empty. Returns whether
    /// it was, and so has to be written again.
    pub(super) fn remove_if_empty(&self, id: &ObjectId) -> bool {
        self.object_file(id)
            .is_some_and(|file| is_empty(&file) && std::fs::remove_file(file).is_ok())
    }

    /// Has git `write` a tree. If that fails or the tree adds an empty object to `old`, the empty
    /// objects are removed and `write` is called once more, with `true`.
    pub(super) fn write_whole_tree(
        &self,
        old: Option<&TreeId>,
        mut write: impl FnMut(bool) -> Result<TreeId>,
    ) -> Result<TreeId> {
        let result = write(false);
        let is_suspect = match &result {
            Ok(tree) => self.adds_empty_object(old, tree),
            Err(error) => matches!(error, Error::Git { .. }),
        };
        let empty = if is_suspect { self.empty_objects() } else { Vec::new() };
        empty.iter().try_for_each(|file| fs::remove_file(file))?;
        if empty.is_empty() { result } else { write(true) }
    }

    fn adds_empty_object(&self, old: Option<&TreeId>, new: &TreeId) -> bool {
        let mut found = false;
        let walked = self.walk(&RepoPath::default(), old, Some(new), &mut |difference| {
            found |= difference
                .new
                .and_then(|it| self.object_file(&it.id))
                .is_some_and(|it| is_empty(&it));
        });
        // A tree whose file is empty cannot be walked.
        found || matches!(walked, Err(Error::Git { .. }))
    }

    /// One command checks all of the `commits`. Only if that fails are they halved and checked again.
    fn broken_among(
        &self,
        commits: &[CommitId],
        except: &[&str],
        empty: &HashSet<PathBuf>,
    ) -> Vec<CommitId> {
        let is_empty = |id: &[u8]| {
            ObjectId::parse(id)
                .and_then(|id| self.object_file(&id))
                .is_some_and(|it| empty.contains(&it))
        };
        let are_whole =
            self.walk_objects(commits, except).is_ok_and(|ids| !ids.lines().any(is_empty));
        match commits {
            _ if are_whole => Vec::new(),
            [] | [_] => commits.to_vec(),
            _ => {
                let halves = commits.chunks(commits.len().div_ceil(2));
                halves.flat_map(|half| self.broken_among(half, except, empty)).collect()
            }
        }
    }

    /// The ids of all that the `commits` lead to, one on each line.
    pub(super) fn walk_objects(&self, commits: &[CommitId], except: &[&str]) -> Result<Vec<u8>> {
        let input: String = commits.iter().map(|commit| format!("{commit}\n")).collect();
        let git = self.git("rev-list").args(["--objects", "--no-object-names"]);
        let git = git.args(["--missing=allow-promisor", "--stdin"]);
        git.args(except).arg("--").input(input.into()).run()
    }
}

fn is_empty(file: &Path) -> bool {
    Stat::of(file).is_some_and(|stat| stat.kind == FileKind::File && stat.size == 0)
}
