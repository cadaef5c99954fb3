//! The user's files as a tree: what `git add -A` would stage, without touching their index.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Found;
use super::cache;
use super::folder::{Folder, Known};
use super::manifest::Manifest;
use super::scan::{Access, scan};
use super::untracked::{InnerRepositories, MAX_FILE_BYTES, untracked};
use super::watch::{Watch, Writer};
use crate::error::{Error, Result};
use crate::fs::{self, Kind, Stamp, Stat, Time};
use crate::git::{Entry, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

pub(crate) struct Snapshot {
    pub tree: TreeId,
    /// What the user's index holds.
    pub staged: TreeId,
    /// The outermost ignored files and folders.
    pub ignored: Vec<Found>,
    /// Untracked folders that are repositories of their own.
    pub repositories: Vec<RepoPath>,
    pub submodules: Vec<RepoPath>,
    /// Untracked things that are not in the tree, each with the reason.
    pub left_out: Vec<(RepoPath, &'static str)>,
}

/// The files that differ from the index, as last stored.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Overlay {
    files: BTreeMap<RepoPath, Stored>,
    /// A key for the last edits, and the tree that they gave.
    result: Option<(String, TreeId)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stored {
    stamp: Stamp,
    entry: Entry,
    /// For a tracked file, the index that it was stored against.
    against: Option<TreeId>,
}

/// What one process remembers of its checkout from one snapshot to the next.
#[derive(Default)]
pub(crate) struct Memory {
    manifest: Option<Manifest>,
    watch: Watch,
}

impl Memory {
    /// Has the next snapshot examine every file, and those after it only the folders in which
    /// something is heard, if one of the locks in `permits` is free.
    pub fn look_afresh(&mut self, permits: PathBuf) {
        self.watch.permits = Some(permits);
        if let Some(known) = &mut self.manifest {
            known.root.doubt(&|_| true);
        }
    }
}

/// The caller holds the lock that covers the cache folder `store`. The files in the folders that
/// `matter` are examined whatever the watcher says.
pub(crate) fn snapshot(
    repo: &Repo,
    store: &Path,
    memory: &mut Memory,
    matter: &BTreeSet<RepoPath>,
) -> Result<Snapshot> {
    fs::own_dir(store)?;
    let checkout = Checkout { repo, store };
    // Git fails on a file that is saved while it reads, and `git gc` may have taken what the
    // caches name. Both pass with a fresh start.
    let mut tries = 0;
    loop {
        match checkout.read(memory, matter) {
            Err(Error::Git { .. }) if tries < 3 => tries += 1,
            result => return result,
        }
        Manifest::discard(store)?;
        fs::remove_file(&checkout.file("overlay"))?;
    }
}

struct Checkout<'a> {
    repo: &'a Repo,
    store: &'a Path,
}

impl Checkout<'_> {
    fn read(&self, memory: &mut Memory, matter: &BTreeSet<RepoPath>) -> Result<Snapshot> {
        let (repo, root, now) = (self.repo, &self.repo.work_tree, Time::now());
        let index = Stat::of(&repo.git_dir.join("index")).map(|stat| stat.stamp);
        let is_current = |known: &Manifest| {
            known.index == index && index.is_some() && known.conversion == repo.conversion_key()
        };
        let cached = memory
            .manifest
            .take()
            .filter(is_current)
            .or_else(|| Manifest::load(self.store).filter(is_current));
        let mut known = cached.map_or_else(|| self.seed(index), Ok)?;
        matter.iter().for_each(|folder| known.root.doubt_path(folder));
        memory.watch.start(root, &known);
        let scan = memory.watch.scan(root, &mut known, Access::AsItIs, Writer::Nobody)?;
        if known.is_due() {
            known.save(self.store)?;
        }

        let mut new = untracked(repo, root, scan.others, InnerRepositories::PassOver)?;
        let mut left_out: Vec<_> =
            new.unreadable.into_iter().map(|path| (path, "it cannot be read")).collect();
        new.files.retain(|file| {
            let reason = self.reason_to_leave_out(file);
            left_out.extend(reason.map(|reason| (file.path.clone(), reason)));
            reason.is_none()
        });
        let tracked = scan.changed.iter().map(|file| (file, Some(known.tree.clone())));
        let files: Vec<_> = tracked.chain(new.files.iter().map(|file| (file, None))).collect();

        let before = cache::load::<Overlay>(&self.file("overlay")).unwrap_or_default().0;
        let mut after = Overlay::default();
        let mut edits: BTreeMap<_, _> = scan.missing.into_iter().map(|path| (path, None)).collect();
        let entries = self.entries(&known.tree, &files, &before)?;
        for (file, against) in files {
            let entry = entries.get(&file.path).cloned();
            if let Some(entry) = entry.clone().filter(|_| file.stat.stamp.is_settled(now)) {
                after
                    .files
                    .insert(file.path.clone(), Stored { stamp: file.stat.stamp, entry, against });
            }
            edits.insert(file.path.clone(), entry);
        }
        for path in &scan.submodules {
            if let Some(head) =
                Repo::at(&root.join(path.as_path())).and_then(|inner| inner.head().ok())
            {
                edits
                    .insert(path.clone(), Some(Entry { mode: Mode::Submodule, id: head.commit.0 }));
            }
        }

        let key = crate::ids::key_of(&(&known.tree, &edits));
        let tree = match &before.result {
            Some((last, tree)) if *last == key && repo.has_object(&tree.0)? => tree.clone(),
            _ => repo.edit(&known.tree, &edits)?,
        };
        // Fails, for a fresh start, if `git gc` has taken it.
        repo.contents(&known.tree.0)?;
        after.result = Some((key, tree.clone()));
        if after != before {
            cache::save(&self.file("overlay"), &after)?;
        }
        let staged = known.tree.clone();
        memory.manifest = Some(known);
        Ok(Snapshot {
            tree,
            staged,
            ignored: new.ignored,
            repositories: new.repositories,
            submodules: scan.submodules,
            left_out,
        })
    }

    /// The entries for `files`, storing only those that have changed since `before`.
    fn entries(
        &self,
        staged: &TreeId,
        files: &[(&Found, Option<TreeId>)],
        before: &Overlay,
    ) -> Result<BTreeMap<RepoPath, Entry>> {
        let mut entries = BTreeMap::new();
        let intact =
            before.result.as_ref().map_or(Ok(false), |(_, tree)| self.repo.has_object(&tree.0))?;
        for (file, against) in files.iter().filter(|_| intact) {
            let same =
                |stored: &&Stored| stored.stamp == file.stat.stamp && stored.against == *against;
            entries.extend(
                before
                    .files
                    .get(&file.path)
                    .filter(same)
                    .map(|stored| (file.path.clone(), stored.entry.clone())),
            );
        }
        let paths = || files.iter().map(|(file, _)| &file.path);
        if paths()
            .chain(before.files.keys())
            .any(|path| path.name() == b".gitattributes" && !entries.contains_key(path))
        {
            entries.clear();
        }
        let unknown: BTreeSet<_> =
            paths().filter(|path| !entries.contains_key(path)).cloned().collect();
        entries.extend(self.repo.store_files(
            &self.repo.work_tree,
            staged,
            &unknown,
            &self.file("scratch-index"),
        )?);
        Ok(entries)
    }

    fn reason_to_leave_out(&self, file: &Found) -> Option<&'static str> {
        let path = self.repo.work_tree.join(file.path.as_path());
        if file.stat.size > MAX_FILE_BYTES {
            Some("it is larger than 2 GiB")
        } else if !file.path.is_safe() {
            Some("git cannot store its name")
        } else if file.stat.kind == Kind::File
            && rustix::fs::access(&path, rustix::fs::Access::READ_OK)
                == Err(rustix::io::Errno::ACCESS)
        {
            Some("it cannot be read")
        } else {
            None
        }
    }

    /// Builds the manifest from a copy of the user's index, so only files that git doubts are read.
    fn seed(&self, stamp: Option<Stamp>) -> Result<Manifest> {
        let (root, copy, now) = (&self.repo.work_tree, self.file("index"), Time::now());
        let index = self.repo.index(&copy, root).emptied()?;
        if stamp.is_some() {
            fs::copy_with_time(&self.repo.git_dir.join("index"), &copy)?;
        }
        let entries = index.entries()?;
        let mut known = Folder::default();
        for entry in &entries {
            known.set(
                &entry.path,
                match entry.entry.mode {
                    Mode::Submodule => Known::Submodule,
                    _ if entry.skip_worktree => Known::Sparse,
                    _ => Known::Unsure,
                },
            );
        }
        // Stamps are taken before git's verdict, so a write after it shows as a change.
        let found = scan(root, &mut known, Access::AsItIs, None)?.changed;
        let unsure = index.unsure()?;
        let unchecked =
            entries.iter().filter(|entry| entry.skip_worktree || entry.assume_unchanged);
        let unchecked: BTreeSet<_> = unchecked.map(|entry| &entry.path).collect();
        for Found { path, stat } in found {
            // Git compares whole seconds, so it can miss a write that followed the index closely.
            let older = stamp.is_some_and(|index| stat.stamp.changed <= index.changed);
            if older
                && stat.stamp.is_settled(now)
                && !unsure.contains_key(&path)
                && !unchecked.contains(&path)
            {
                known.set(&path, Known::At(stat.stamp));
            }
        }
        // A tree has no room for unmerged or merely intended entries. Any plain entry will do in
        // their place, since these files are unsure and get read.
        let odd =
            entries.iter().filter(|entry| entry.unmerged || unsure.get(&entry.path) == Some(&b'A'));
        let odd: BTreeMap<_, _> = odd.map(|entry| (&entry.path, Some(&entry.entry))).collect();
        index.set(odd.keys().map(|path| (*path, None)).chain(odd.clone()))?;
        let tree = index.write_tree()?;
        fs::remove_file(&copy)?;
        Ok(Manifest::new(tree, stamp, self.repo.conversion_key(), known))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.store.join(name)
    }
}
