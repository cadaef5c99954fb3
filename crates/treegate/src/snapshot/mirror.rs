//! A folder that treegate keeps equal to a tree, rewriting only what differs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Found;
use super::folder::{Folder, Known};
use super::manifest::Manifest;
use super::scan::{Access, Scan};
use super::untracked::list;
use super::watch::{Watch, Writer};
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
    watch: Watch,
    /// Whether something may have run in it since its last scan.
    exposed: bool,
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
        Self {
            repo: repo.clone(),
            root: root.to_owned(),
            store: store.to_owned(),
            manifest: Manifest::load(store),
            watch: Watch::default(),
            exposed: false,
        }
    }

    /// Lets it watch its folder, if that is large and one of the locks in `permits` is free.
    pub fn watched(mut self, permits: PathBuf) -> Self {
        self.watch.permits = Some(permits);
        self
    }

    /// For a folder that is about to leave, where starting a watch would be a waste.
    pub fn start_no_watch(&mut self) {
        self.watch.permits = None;
    }

    /// Starts the watch and examines every file, changing none, so that the next sync need not.
    /// Says whether it did.
    pub fn survey(&mut self) -> bool {
        let Some(known) = &mut self.manifest else { return false };
        self.watch.start(&self.root, known);
        // Threads of its own, or the scans and syncs that someone waits for would queue behind it.
        let threads =
            self.watch.is_on().then(|| rayon::ThreadPoolBuilder::new().build().ok()).flatten();
        let scan = || self.watch.scan(&self.root, known, Access::AsItIs, Writer::Anyone).is_ok();
        threads.is_some_and(|threads| threads.install(scan))
    }

    /// Moves what it knows into a mirror of its own, if a watch keeps that up to date.
    pub fn take_if_watched(&mut self) -> Option<Self> {
        (self.watch.is_on() && self.manifest.is_some()).then(|| Self {
            repo: self.repo.clone(),
            root: self.root.clone(),
            store: self.store.clone(),
            manifest: self.manifest.take(),
            watch: std::mem::take(&mut self.watch),
            exposed: self.exposed,
        })
    }

    /// To be called before a command runs in the folder, unless straight after a sync.
    pub fn expose(&mut self) {
        self.exposed = true;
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
        let writer = if std::mem::replace(&mut self.exposed, true) {
            Writer::Anyone
        } else {
            Writer::Nobody
        };
        self.watch.start(&self.root, &known);
        let found = self.watch.scan(&self.root, &mut known, Access::Restore, writer)?;
        let stale = stale_paths(&known.root, &found, &differences);

        let gone = differences.iter().filter(|difference| difference.new.is_none());
        for difference in gone.clone() {
            top.remove_path(&known.remove(&difference.path))?;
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
            self.repo.update_files(index, tree, &stale, gone.map(|it| &it.path), &mut tick)?;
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
                Some(stat) if stat.is_blob() => known.set(path, Known::At(stat.stamp)),
                Some(_) => _ = submodules.insert(path.clone()),
                None => {
                    return Err(Error::worktree(
                        &self.root,
                        format!("git did not check out {path}"),
                    ));
                }
            }
        }
        submodules.iter().for_each(|path| known.set(path, Known::Submodule));
        let moved = !stale.is_empty() || known.tree != *tree || known.index.is_none();
        known.tree = tree.clone();
        known.index = Stat::of(&index_file).map(|stat| stat.stamp);
        if moved || known.is_due() {
            fs::settle(&self.store.join("clock"))?;
            known.save(&self.store)?;
        }
        self.manifest = Some(known);

        for (path, entry) in self.repo.entries(tree, &submodules)? {
            self.sync_submodule(&top, &path, &CommitId(entry.id), events, cancel)?;
        }
        let spared = self.keep_ignored(&top, doubtful)?;
        // Watches the new folders, and gets these writes out of the way of hearing a command's.
        if let Some(known) = &mut self.manifest {
            self.watch.start(&self.root, known);
            if self.watch.is_on() {
                self.watch.scan(&self.root, known, Access::Restore, Writer::Nobody)?;
            }
        }
        Ok(spared)
    }

    /// The things in the folder that are not in the tree.
    pub fn others(&mut self) -> Result<Vec<Found>> {
        let others = self.scan(Writer::Anyone)?.others;
        self.expose();
        Ok(others)
    }

    pub(super) fn scan(&mut self, writer: Writer) -> Result<Scan> {
        let unknown = || Error::worktree(&self.root, "treegate's record of this slot is gone");
        let known = self.manifest.as_mut().ok_or_else(unknown)?;
        restore_access(&self.root)?;
        let found = self.watch.scan(&self.root, known, Access::Restore, writer)?;
        self.exposed = false;
        Ok(found)
    }

    /// The mirror of the submodule at `path`, if the checkout has that submodule.
    pub(super) fn submodule(&self, path: &RepoPath) -> Option<Self> {
        let repo = Repo::at(&self.repo.work_tree.join(path.as_path()))?;
        Some(Self::open(&repo, &self.root.join(path.as_path()), &self.submodule_store(path)))
    }

    pub(super) fn submodule_store(&self, path: &RepoPath) -> PathBuf {
        self.store.join("modules").join(short_name(path.as_bytes()))
    }

    /// The manifest to go on from and what differs from it; a blank one if it cannot be trusted.
    fn start(&mut self, tree: &TreeId) -> Result<(Manifest, Vec<Difference>)> {
        let index = Stat::of(&self.index_file()).map(|stat| stat.stamp);
        let conversion = self.repo.conversion_key();
        let is_folder = Stat::of(&self.root).is_some_and(|stat| stat.kind == Kind::Folder);
        if let Some(known) = self
            .manifest
            .take()
            .filter(|known| is_folder && known.index == index && known.conversion == conversion)
            && self.repo.index(&self.index_file(), &self.root).can_be_spliced()
            && let Ok(differences) = self.repo.diff(Some(&known.tree), tree)
        {
            restore_access(&self.root)?;
            return Ok((known, differences));
        }
        let differences = self.repo.diff(None, tree)?;
        Manifest::discard(&self.store)?;
        if !is_folder {
            fs::remove_all(&self.root)?;
        }
        fs::own_dir(&self.root)?;
        restore_access(&self.root)?;
        Ok((Manifest::new(tree.clone(), None, &conversion, Folder::default()), differences))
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
    let attributes = differences.iter().filter(|difference| difference.path.is_attributes());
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
