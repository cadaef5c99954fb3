//! Files to blobs and blobs to files, through a small index made for the purpose. Going through an
//! index is what gets attributes, filters and line endings exactly as git has them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::index::Index;
use super::index_file::{self, IndexFile, Splices};
use super::{Difference, Entry, Mode, Repo};
use crate::error::{Context, Result};
use crate::ids::{ObjectId, RunId, TreeId};
use crate::path::RepoPath;

/// An index file for one use. Its name is unique, since a git that a killed treegate left running
/// may yet write the last one.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Repo {
    /// What the checkout has at `paths` now, as [`store_files`](Self::store_files) gives it. No lock is taken.
    pub fn files_now(
        &self,
        tree: &TreeId,
        paths: &BTreeSet<RepoPath>,
    ) -> Result<BTreeMap<RepoPath, Entry>> {
        let top = crate::fs::Dir::open(&self.work_tree)?;
        let mut present = BTreeSet::new();
        for path in paths {
            present.extend(top.stat_path(path)?.filter(|it| it.is_blob()).map(|_| path.clone()));
        }
        let scratch = tempfile::tempdir().at("write in", std::env::temp_dir())?;
        self.store_files(&self.work_tree, tree, &present, &scratch.path().join("index"))
    }

    /// Stores the files at `paths` in `work_tree` as `git add` would on top of `tree`. A path that
    /// git refuses, or that is gone, is not in the result. As in a sparse checkout, the tree's
    /// attributes count where the folder lacks them, so `tree` must not have any that were deleted.
    pub fn store_files(
        &self,
        work_tree: &Path,
        tree: &TreeId,
        paths: &BTreeSet<RepoPath>,
        scratch: &Path,
    ) -> Result<BTreeMap<RepoPath, Entry>> {
        let mut stored = BTreeMap::new();
        if paths.is_empty() {
            return Ok(stored);
        }
        // The old entries decide line endings under `text=auto`, and modes where `core.fileMode` is off.
        let mut old = self.entries_with_attributes(tree, paths)?;
        old.retain(|_, entry| entry.mode != Mode::Submodule);
        self.fetch_missing(&[tree], Some(old.values().map(|entry| &entry.id)))?;
        let stem = scratch;
        let scratch = self.scratch_index(scratch, &old)?;
        self.index(&scratch.0, work_tree).add(paths)?;
        let index = IndexFile::read(&scratch.0, self.hash)?;
        let read = index.each_raw_entry(|raw| {
            stored.extend(index.entry(raw).map(|entry| (RepoPath::new(raw.path), entry)))
        });
        stored.retain(|path, _| paths.contains(path));
        read.at("read", &scratch.0)?;
        match stored.values().filter(|entry| self.remove_if_empty(&entry.id)).count() {
            0 => Ok(stored),
            _ => self.store_files(work_tree, tree, paths, stem),
        }
    }

    /// `tree` without those of `deleted` that are attributes, for [`store_files`](Self::store_files).
    pub fn without_attributes<'a>(
        &self,
        tree: &TreeId,
        deleted: impl IntoIterator<Item = &'a RepoPath>,
    ) -> Result<TreeId> {
        self.edit(
            tree,
            deleted.into_iter().filter(|path| path.is_attributes()).map(|path| (path, None)),
        )
    }

    /// Stores a file in the checkout byte for byte, past any filter.
    pub fn store_raw(&self, path: &RepoPath) -> Result<ObjectId> {
        let id =
            self.git("hash-object").args(["-w", "--no-filters", "--"]).arg(path.as_path()).id()?;
        if self.remove_if_empty(&id) { self.store_raw(path) } else { Ok(id) }
    }

    /// Writes `paths` of `tree` beneath the folder `into`, as a checkout of `tree` has them.
    pub fn export_files(
        &self,
        tree: &TreeId,
        paths: &BTreeSet<RepoPath>,
        into: &Path,
        scratch: &Path,
    ) -> Result<()> {
        self.export(tree, paths, into, scratch, &mut || Ok(())).map(drop)
    }

    /// Exports `paths` of `tree` into the folder of `index`, notes them there, and drops the entries
    /// for `removed`. `tick` is called a few times a second, and can stop it.
    pub fn update_files<'a>(
        &self,
        index: Index<'_>,
        tree: &TreeId,
        paths: &BTreeSet<RepoPath>,
        removed: impl Iterator<Item = &'a RepoPath>,
        tick: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let scratch = index.file.with_file_name("scratch-index");
        let scratch = self.export(tree, paths, index.work_tree, &scratch, tick)?;
        let written = IndexFile::read(&scratch.0, self.hash)?;
        let mut splices: Splices<'_> = removed.map(|path| (path.as_bytes(), None)).collect();
        let read = written.each_raw_entry(|raw| {
            if paths.contains(&RepoPath::new(raw.path)) {
                splices.insert(raw.path, Some(raw.bytes));
            }
        });
        read.at("read", &scratch.0)?;
        if splices.is_empty() {
            return Ok(());
        }
        IndexFile::read(index.file, self.hash)?.write_spliced(index.file, &splices)
    }

    /// Writes to `to` the `index` with the `differences` made. `file_of` finds each new file, whose
    /// state is noted so that git need not read it. Nothing may write to `index` meanwhile.
    pub fn write_index_with(
        &self,
        index: &Path,
        differences: &[Difference],
        file_of: &dyn Fn(&RepoPath) -> Option<PathBuf>,
        to: &Path,
    ) -> Result<()> {
        let encode = |it: &Difference| {
            let state = file_of(&it.path).and_then(|file| file.symlink_metadata().ok());
            Some(index_file::encode(&it.path, it.new.as_ref()?, state.as_ref()))
        };
        let entries: Vec<_> = differences.iter().map(encode).collect();
        let splices =
            differences.iter().zip(&entries).map(|(it, new)| (it.path.as_bytes(), new.as_deref()));
        IndexFile::map(index, self.hash)?.unsummed_if_large().write_spliced(to, &splices.collect())
    }

    fn export(
        &self,
        tree: &TreeId,
        paths: &BTreeSet<RepoPath>,
        into: &Path,
        scratch: &Path,
        tick: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Scratch> {
        let entries = self.entries_with_attributes(tree, paths)?;
        self.fetch_missing(&[tree], Some(entries.values().map(|entry| &entry.id)))?;
        let scratch = self.scratch_index(scratch, &entries)?;
        self.index(&scratch.0, into).check_out(paths, tick).map(|()| scratch)
    }

    fn entries_with_attributes(
        &self,
        tree: &TreeId,
        paths: &BTreeSet<RepoPath>,
    ) -> Result<BTreeMap<RepoPath, Entry>> {
        let folders = paths.iter().flat_map(RepoPath::ancestors).chain([RepoPath::default()]);
        let attributes: BTreeSet<_> = folders.map(|folder| folder.join(".gitattributes")).collect();
        self.entries(tree, paths.union(&attributes))
    }

    fn scratch_index(&self, stem: &Path, entries: &BTreeMap<RepoPath, Entry>) -> Result<Scratch> {
        let scratch = Scratch(stem.with_extension(RunId::random().as_str()));
        IndexFile::create(&scratch.0, self.hash, entries).map(|()| scratch)
    }
}
