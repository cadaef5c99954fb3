//! A folder that treegate keeps equal to a tree, rewriting only what differs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Found;
use super::manifest::{self, Folder, Known, Manifest};
use super::scan::{Owner, Scan, Shortcut, scan};
use super::untracked::list;
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind};
use crate::fs::{self, Dir, Kind, Stat};
use crate::git::{Difference, Mode, Repo};
use crate::ids::{CommitId, TreeId, short_name};
use crate::path::RepoPath;

pub(crate) struct Mirror {
    pub(super) repo: Repo,
    pub(super) root: PathBuf,
    /// Holds the manifest and the index, out of reach of whatever runs in `root`.
    pub(super) store: PathBuf,
    pub(super) manifest: Option<Manifest>,
    /// Whether the last look at every file found each untouched.
    pub verified: bool,
    /// Whether the last sync took that on trust, instead of looking again.
    pub trusted: bool,
}

/// What to do with something in the folder that is not in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spare {
    No,
    Yes,
    IfIgnored,
    /// Something beneath it may be spared.
    LookInside,
}

impl Mirror {
    pub fn open(repo: &Repo, root: &Path, store: &Path) -> Self {
        let manifest = manifest::load(&store.join("manifest"));
        Self {
            repo: repo.clone(),
            root: root.to_owned(),
            store: store.to_owned(),
            manifest,
            verified: false,
            trusted: false,
        }
    }

    /// The tree that it was last brought to.
    pub fn tree(&self) -> Option<&TreeId> {
        self.manifest.as_ref().map(|manifest| &manifest.tree)
    }

    /// A git index for that tree, with the state of these files.
    pub fn index_file(&self) -> PathBuf {
        self.store.join("index")
    }

    /// Brings the folder to `tree`, and returns the other things that were spared.
    pub fn sync(
        &mut self,
        tree: &TreeId,
        spare: &dyn Fn(&Found) -> Spare,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<Vec<RepoPath>> {
        fs::own_dir(&self.store)?;
        let (mut known, differences) = self.start(tree)?;
        let top = Dir::open(&self.root)?;
        self.trusted = std::mem::take(&mut self.verified) && known.root.is_large();
        let shortcut = if self.trusted { Shortcut::Always } else { Shortcut::Never };
        let found = scan(&self.root, &mut known.root, Owner::Treegate, shortcut)?;
        let stale = stale_paths(&known.root, &found, &differences);

        let gone = differences.iter().filter(|difference| difference.new.is_none());
        for difference in gone {
            top.remove_path(&known.root.remove(&difference.path))?;
        }
        let doubtful = clear_others(&top, found.others, &stale, spare)?;
        stale.iter().try_for_each(|path| top.remove_path(path))?;

        let index_file = self.index_file();
        let index = self.repo.index(&index_file, &self.root);
        let sample: Vec<_> = stale.iter().step_by(stale.len() / 100 + 1).collect();
        let mut tick = || {
            let written = sample
                .iter()
                .filter(|path| Stat::of(&self.root.join(path.as_path())).is_some())
                .count();
            let (done, total) =
                ((written * stale.len() / sample.len().max(1)) as u64, stale.len() as u64);
            events.emit(EventKind::Progress { done, total });
            cancel.check()
        };
        if known.index.is_some() {
            self.write_files(tree, &stale, &differences, known.root.is_large(), &mut tick)?;
        } else {
            index.emptied()?.check_out_tree(tree, &mut tick)?;
        }

        let mut submodules: BTreeSet<_> = found
            .submodules
            .into_iter()
            .filter(|path| !differences.iter().any(|d| d.path == *path))
            .collect();
        for path in &stale {
            match Stat::of(&self.root.join(path.as_path())) {
                Some(stat) if stat.is_blob() => known.root.set(path, Known::At(stat.stamp)),
                Some(_) => _ = submodules.insert(path.clone()),
                None => {
                    return Err(Error::worktree(
                        &self.root,
                        format!("git did not check out {path}"),
                    ));
                }
            }
        }
        submodules.iter().for_each(|path| known.root.set(path, Known::Submodule));
        let moved = !stale.is_empty() || known.tree != *tree || known.index.is_none();
        known.tree = tree.clone();
        known.index = Stat::of(&index_file).map(|stat| stat.stamp);
        if moved || found.learned > 64 {
            fs::settle(&self.store.join("clock"))?;
            manifest::save(&self.store.join("manifest"), &known)?;
        }
        self.manifest = Some(known);

        for (path, entry) in self.repo.entries(tree, &submodules)? {
            self.sync_submodule(&top, &path, &CommitId(entry.id), events, cancel)?;
        }
        self.keep_ignored(&top, doubtful)
    }

    /// The things in the folder that are not in the tree.
    pub fn others(&mut self) -> Result<Vec<Found>> {
        Ok(self.scan()?.others)
    }

    pub(super) fn scan(&mut self) -> Result<Scan> {
        let unknown = || Error::worktree(&self.root, "treegate's record of this slot is gone");
        let known = self.manifest.as_mut().ok_or_else(unknown)?;
        restore_access(&self.root)?;
        scan(&self.root, &mut known.root, Owner::Treegate, Shortcut::Never)
    }

    /// The mirror of the submodule at `path`, if the checkout has that submodule.
    pub(super) fn submodule(&self, path: &RepoPath) -> Option<Self> {
        let repo = Repo::at(&self.repo.work_tree.join(path.as_path()))?;
        Some(Self::open(&repo, &self.root.join(path.as_path()), &self.submodule_store(path)))
    }

    pub(super) fn submodule_store(&self, path: &RepoPath) -> PathBuf {
        self.store.join("modules").join(short_name(path.as_bytes()))
    }

    /// Writes `stale` and brings the index up to date. Each git command that rewrites a large index
    /// costs as much as half a scan, so a small edit goes through a small index, and needs only one.
    fn write_files(
        &self,
        tree: &TreeId,
        stale: &BTreeSet<RepoPath>,
        differences: &[Difference],
        is_large: bool,
        tick: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let index_file = self.index_file();
        let index = self.repo.index(&index_file, &self.root);
        let is_edit = |it: &Difference| {
            it.new.as_ref().is_some_and(|new| {
                new.mode == Mode::File && it.old.as_ref().is_none_or(|old| old.mode == Mode::File)
            })
        };
        if is_large && (1..=100).contains(&stale.len()) && differences.iter().all(is_edit) {
            let entries = self.repo.entries(tree, stale)?;
            self.repo.export_files(tree, stale, &self.root, &self.store.join("scratch-index"))?;
            // Reading a file notes its state in the same command, if that gives back its entry.
            let is_small = |path: &RepoPath| {
                Stat::of(&self.root.join(path.as_path()))
                    .is_some_and(|stat| stat.kind == Kind::File && stat.size < 1 << 20)
            };
            if stale.iter().all(is_small)
                && self
                    .repo
                    .hash_files(&self.root, stale)?
                    .iter()
                    .eq(entries.values().map(|entry| &entry.id))
            {
                return index.add(stale);
            }
        }
        index.set(differences.iter().map(|it| (&it.path, it.new.as_ref())))?;
        index.check_out(stale, tick)
    }

    /// The manifest to go on from and what differs from it; a blank one if it cannot be trusted.
    fn start(&mut self, tree: &TreeId) -> Result<(Manifest, Vec<Difference>)> {
        let index = Stat::of(&self.index_file()).map(|stat| stat.stamp);
        let conversion = self.repo.conversion_key().to_owned();
        let is_folder = Stat::of(&self.root).is_some_and(|stat| stat.kind == Kind::Folder);
        if let Some(known) = self
            .manifest
            .take()
            .filter(|known| is_folder && known.index == index && known.conversion == conversion)
            && let Ok(differences) = self.repo.diff(Some(&known.tree), tree)
        {
            restore_access(&self.root)?;
            return Ok((known, differences));
        }
        let differences = self.repo.diff(None, tree)?;
        fs::remove_file(&self.store.join("manifest"))?;
        if !is_folder {
            fs::remove_all(&self.root)?;
        }
        fs::own_dir(&self.root)?;
        restore_access(&self.root)?;
        Ok((
            Manifest { tree: tree.clone(), index: None, conversion, root: Folder::default() },
            differences,
        ))
    }

    fn sync_submodule(
        &self,
        top: &Dir,
        path: &RepoPath,
        commit: &CommitId,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<()> {
        let present =
            self.submodule(path).and_then(|inner| Some((inner.repo.tree_of(commit).ok()?, inner)));
        let Some((tree, mut inner)) = present else {
            fs::remove_all(&self.submodule_store(path))?;
            return list(top, path)?.iter().try_for_each(|entry| top.remove_path(&entry.path));
        };
        inner.sync(&tree, &|_| Spare::No, events, cancel)?;
        inner.repo.lend(&inner.root, &inner.store.join("git"), commit, &inner.index_file())
    }

    /// Judged last, by the ignore rules of the new tree.
    fn keep_ignored(&self, top: &Dir, mut others: Vec<(RepoPath, Spare)>) -> Result<Vec<RepoPath>> {
        others.retain(|(path, _)| top.stat_path(path).is_ok_and(|stat| stat.is_some()));
        let doubtful = others.iter().filter(|(_, spare)| *spare == Spare::IfIgnored);
        let ignored = self.repo.ignored(&self.root, doubtful.map(|(path, _)| path))?;
        let mut spared = Vec::new();
        for (path, spare) in others {
            if spare == Spare::Yes || ignored.contains(&path) {
                spared.push(path);
            } else {
                top.remove_path(&path)?;
            }
        }
        Ok(spared)
    }
}

fn restore_access(root: &Path) -> Result<()> {
    use std::os::unix::ffi::OsStrExt;

    let parent = Dir::open(root.parent().unwrap_or(root))?;
    parent.owned_child(root.file_name().unwrap_or_default().as_bytes()).map(drop)
}

/// The paths of the new tree that have to be written.
fn stale_paths(known: &Folder, found: &Scan, differences: &[Difference]) -> BTreeSet<RepoPath> {
    let mut stale: BTreeSet<_> =
        found.changed.iter().map(|file| &file.path).chain(&found.missing).cloned().collect();
    // New attributes can change how an unchanged blob is written.
    let attributes =
        differences.iter().filter(|difference| difference.path.name() == b".gitattributes");
    let folders: Vec<_> = attributes.map(|difference| difference.path.parent()).collect();
    if !folders.is_empty() {
        known.each_file(&RepoPath::default(), &mut |path, _| {
            stale.extend(folders.iter().any(|folder| path.is_within(folder)).then_some(path));
        });
    }
    for difference in differences {
        match &difference.new {
            Some(entry) if entry.mode != Mode::Tree => stale.insert(difference.path.clone()),
            _ => stale.remove(&difference.path),
        };
    }
    stale
}

/// Removes what is not spared or stands in the way of `stale`, and returns the rest.
fn clear_others(
    top: &Dir,
    mut others: Vec<Found>,
    stale: &BTreeSet<RepoPath>,
    spare: &dyn Fn(&Found) -> Spare,
) -> Result<Vec<(RepoPath, Spare)>> {
    let mut kept = Vec::new();
    while let Some(other) = others.pop() {
        let first_inside = stale.range(other.path.join("")..).next();
        let in_the_way = stale.contains(&other.path)
            || first_inside.is_some_and(|path| path.is_within(&other.path));
        match spare(&other) {
            Spare::LookInside => {
                let inside = list(top, &other.path).unwrap_or_default();
                if inside.iter().all(|entry| spare(entry) == Spare::No) {
                    top.remove_path(&other.path)?;
                } else {
                    others.extend(inside);
                }
            }
            verdict if verdict == Spare::No || in_the_way => top.remove_path(&other.path)?,
            verdict => kept.push((other.path, verdict)),
        }
    }
    Ok(kept)
}
