//! A folder that treegate keeps equal to a tree, and what is known of its files.

use std::path::{Path, PathBuf};

use super::Found;
use super::beneath::Beneath;
use super::manifest::Manifest;
use super::scan::{FolderModes, Scan};
use crate::error::{Error, Result};
use crate::fs::{self, Dir};
use crate::git::Repo;
use crate::ids::{CommitId, TreeId, short_name};
use crate::path::RepoPath;

pub(crate) struct Mirror {
    pub(super) repo: Repo,
    pub(super) root: PathBuf,
    /// Holds the manifest and the index, out of reach of whatever runs in `root`.
    pub(super) store: PathBuf,
    /// Holds the symlinks through which lent repositories reach their lenders.
    pub(super) links: PathBuf,
    pub(super) manifest: Option<Manifest>,
    /// It has this in place of a manifest if its folder is the upper layer of an overlay.
    pub(super) beneath: Option<Beneath>,
    /// What its last capture has to tell the user.
    pub(super) warnings: Vec<String>,
    pub(super) last_scan: LastScan,
}

/// What a mirror's folder had beside its tree, when that was last examined or brought to a tree.
#[derive(Default)]
pub(crate) struct LastScan {
    /// The outermost things that are not in the tree.
    pub others: Vec<Found>,
    /// The tree's files that have been written to or removed.
    pub written: Vec<RepoPath>,
}

impl Mirror {
    pub fn open(repo: &Repo, root: &Path, store: &Path) -> Self {
        Self {
            repo: repo.clone(),
            root: root.to_owned(),
            store: store.to_owned(),
            links: store.join("lenders"),
            manifest: Manifest::load(store),
            beneath: Beneath::load(store),
            warnings: Vec::new(),
            last_scan: LastScan::default(),
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// The tree that it was last brought to.
    pub fn tree(&self) -> Option<&TreeId> {
        let beneath = self.beneath.as_ref().map(|beneath| &beneath.tree);
        beneath.or(self.manifest.as_ref().map(|manifest| &manifest.tree))
    }

    /// A git index for that tree, with the state of these files.
    pub fn index_file(&self) -> PathBuf {
        self.store.join("index")
    }

    /// Makes the folder a repository of its own, with its tree in the index and `head` as HEAD.
    pub fn lend(&self, head: &CommitId) -> Result<()> {
        self.repo.lend(&self.root, head, &self.index_file(), &self.links)
    }

    /// The symlinks through which the repositories in the folder reach their lenders.
    pub fn lenders(&self) -> Vec<PathBuf> {
        fs::list(&self.links)
    }

    /// The things in the folder that are not in the tree.
    pub fn others(&mut self) -> Result<Vec<Found>> {
        Ok(self.scan()?.others)
    }

    pub fn last_scan(&self) -> &LastScan {
        &self.last_scan
    }

    pub(super) fn scan(&mut self) -> Result<Scan> {
        let scan = self.scan_folder()?;
        let written = scan.changed.iter().map(|it| &it.path).chain(&scan.missing).cloned();
        self.last_scan = LastScan { others: scan.others.clone(), written: written.collect() };
        Ok(scan)
    }

    fn scan_folder(&mut self) -> Result<Scan> {
        if let Some(beneath) = &self.beneath {
            return restore_access(&self.root)
                .and_then(|()| self.scan_layer(beneath, FolderModes::Restore));
        }
        let unknown = || Error::worktree(&self.root, "treegate's record of this slot is gone");
        let known = self.manifest.as_mut().ok_or_else(unknown)?;
        restore_access(&self.root)?;
        let mut found = known.scan(&self.root, FolderModes::Restore, None)?;
        found.drop_respelled(&self.repo, &self.root, &known.root);
        Ok(found)
    }

    /// The mirror of the submodule at `path`, if the checkout has that submodule.
    pub(super) fn submodule(&self, path: &RepoPath) -> Option<Self> {
        let repo = Repo::at(&self.repo.work_tree.join(path.as_path()))?;
        let inner = Self::open(&repo, &self.root.join(path.as_path()), &self.submodule_store(path));
        let beneath = match self.beneath {
            Some(_) => {
                fs::own_dir(&inner.store).ok()?;
                Some(self.beneath_submodule(path, &repo)?)
            }
            None => None,
        };
        Some(Self { links: self.links.clone(), beneath, ..inner })
    }

    pub(super) fn submodule_store(&self, path: &RepoPath) -> PathBuf {
        self.store.join("modules").join(short_name(path.as_bytes()))
    }
}

pub(super) fn restore_access(root: &Path) -> Result<()> {
    use std::os::unix::ffi::OsStrExt;

    let parent = Dir::open(root.parent().unwrap_or(root))?;
    parent.owned_child(root.file_name().unwrap_or_default().as_bytes()).map(drop)
}
