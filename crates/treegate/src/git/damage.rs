//! What a power cut leaves when objects and refs were not synced: empty files where they should be.
//!
//! Git takes a file with an object's name for that object, and does not write it again. So where
//! treegate needs to write an object whose file is empty, it removes the file first.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{Entry, Mode, RefName, Registration, Repo};
use crate::error::{Error, Result};
use crate::fs::{self, FileKind, Stat};
use crate::ids::{ObjectId, TreeId};
use crate::path::RepoPath;

impl Repo {
    /// Fails if anything that `new` adds to `old` is missing, as after a `git gc --prune=now`.
    pub fn require_change(&self, old: &TreeId, new: &TreeId) -> Result<()> {
        let mut entries = vec![Entry::tree(new.clone())];
        self.walk(&RepoPath::default(), Some(old), Some(new), &mut |it| entries.extend(it.new))?;
        let is_loose = |id| Stat::of(&self.object_file(id)).is_some_and(|stat| stat.size > 0);
        let mut doubtful =
            entries.iter().filter(|it| it.mode != Mode::Submodule && !is_loose(&it.id));
        doubtful.try_for_each(|entry| self.require(&entry.id))
    }

    pub fn empty_objects(&self) -> Vec<PathBuf> {
        let files = self.object_folders().into_iter().flat_map(|folder| fs::list(&folder));
        let is_object = |file: &PathBuf| {
            file.file_name().is_some_and(|name| name.len() == 2 * self.hash.length() - 2)
        };
        files.filter(|file| is_object(file) && is_empty(file)).collect()
    }

    /// Treegate's refs that cannot be read, or that lead to an object that cannot.
    pub fn broken_refs(&self) -> Result<Vec<RefName>> {
        // Git does not list a ref whose file is empty.
        let mut names = self.refs("refs/treegate/")?;
        let kinds = fs::list(&self.common_dir.join("refs/treegate"));
        let files = kinds.iter().flat_map(|kind| fs::list(kind));
        let loose = files.filter(|file| file.extension().is_none()).filter_map(|file| {
            Some(RefName(file.strip_prefix(&self.common_dir).ok()?.to_str()?.to_owned()))
        });
        names.extend(loose);
        names.sort_by(|a, b| a.0.cmp(&b.0));
        names.dedup();
        let (readable, unreadable): (Vec<_>, _) =
            names.into_iter().partition(|name| self.find(name).is_ok_and(|it| it.is_some()));
        let except = self.all_but_head();
        self.walk_objects(&[], except)?;
        let empty = self.empty_objects().into_iter().collect();
        Ok([unreadable, self.broken_among(&readable, except, &empty)].concat())
    }

    /// Those of the `worktrees` whose HEAD is broken in that way.
    pub fn with_broken_heads(&self, mut worktrees: Vec<Registration>) -> Vec<Registration> {
        let head = |worktree: &Registration| RefName(format!("worktrees/{}/HEAD", worktree.name()));
        let (heads, empty) = (Vec::from_iter(worktrees.iter().map(head)), self.empty_objects());
        let broken = self.broken_among(&heads, self.all_but_head(), &empty.into_iter().collect());
        let is_readable = |name: &RefName| self.find(name).is_ok_and(|it| it.is_some());
        worktrees.retain(|it| broken.contains(&head(it)) || !is_readable(&head(it)));
        worktrees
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
        let file = self.object_file(id);
        is_empty(&file) && std::fs::remove_file(file).is_ok()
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
            found |= difference.new.is_some_and(|it| is_empty(&self.object_file(&it.id)));
        });
        // A tree whose file is empty cannot be walked.
        found || matches!(walked, Err(Error::Git { .. }))
    }

    /// One command checks all of `names`. Only if that fails are they halved and checked again.
    fn broken_among(
        &self,
        names: &[RefName],
        except: &[&str],
        empty: &HashSet<PathBuf>,
    ) -> Vec<RefName> {
        let is_empty =
            |id| ObjectId::parse(id).is_some_and(|id| empty.contains(&self.object_file(&id)));
        let walked = self.walk_objects(names, except);
        match names {
            _ if names.is_empty()
                || walked.as_ref().is_ok_and(|ids| !ids.lines().any(is_empty)) =>
            {
                Vec::new()
            }
            [name] => vec![name.clone()],
            _ => {
                let halves = names.chunks(names.len().div_ceil(2));
                halves.flat_map(|half| self.broken_among(half, except, empty)).collect()
            }
        }
    }

    /// The ids of all that `names` lead to, one on each line.
    fn walk_objects(&self, names: &[RefName], except: &[&str]) -> Result<Vec<u8>> {
        let input: String = names.iter().map(|name| format!("{}\n", name.0)).collect();
        let git = self.git("rev-list").args([
            "--objects",
            "--no-object-names",
            "--missing=allow-promisor",
        ]);
        git.args(["--stdin"]).args(except).args(["--"]).input(input.into()).run()
    }
}

fn is_empty(file: &Path) -> bool {
    Stat::of(file).is_some_and(|stat| stat.kind == FileKind::File && stat.size == 0)
}
