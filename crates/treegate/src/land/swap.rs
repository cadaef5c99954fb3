//! Step 4: swapping the checkout's files with the new ones.
//!
//! Each swap is one rename, and nothing is deleted: of a path's old and new content, one is always
//! in the checkout and the other in the swap folder. So the swap folder alone tells how far a landing got, and
//! a rollback is the same rename the other way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::journal::{Journal, Swap};
use crate::error::{Context, Result};
use crate::fs::{self, Content, Dir, FileKind};
use crate::path::RepoPath;

pub(super) struct Swapper<'a> {
    journal: &'a Journal,
    checkout: Dir,
    /// Holds each written path under its own name.
    new: Dir,
    /// Holds each deleted path under its number, since a file and a folder may share a name.
    gone: Dir,
}

impl<'a> Swapper<'a> {
    pub fn open(journal: &'a Journal, checkout: &Path, swap_folder: &Path) -> Result<Self> {
        Ok(Self {
            journal,
            checkout: Dir::open(checkout)?,
            new: Dir::open(&swap_folder.join("new"))?,
            gone: Dir::open(&swap_folder.join("gone"))?,
        })
    }

    /// Makes the swaps that are still to do, durably. If the user has changed one of the paths it
    /// stops, and names them; the caller then rolls back.
    pub fn forward(&self, resuming: bool) -> Result<Vec<RepoPath>> {
        let mut pending = Vec::new();
        let mut edited = Vec::new();
        for (number, swap) in self.swaps() {
            let done = resuming && self.is_done(number, swap)?;
            pending.extend((!done).then_some((number, swap)));
            if resuming
                && Content::at(&self.checkout, &swap.path)?
                    != *if done { &swap.new } else { &swap.old }
            {
                edited.push(swap.path.clone());
            }
        }
        let changed =
            |swap: &Swap| Content::at(&self.checkout, &swap.path).is_ok_and(|now| now != swap.old);
        // Once every swap is made, what the user does is done on top of the landing.
        if !edited.is_empty() && !pending.is_empty() {
            return Ok(edited);
        }
        for (number, swap) in pending {
            match self.swap(number, swap, &swap.old, &swap.new) {
                Err(_) if changed(swap) || self.is_blocked(swap) => {
                    return Ok(vec![swap.path.clone()]);
                }
                result => result?,
            }
        }
        // A save between the check and the rename is in the swap folder now.
        let mut saved = Vec::new();
        for (number, swap) in self.swaps() {
            saved.extend(
                (self.in_swap_folder(number, swap)? != swap.old).then(|| swap.path.clone()),
            );
        }
        self.sync().map(|()| saved)
    }

    /// Undoes the swaps that were made, durably, except where the user has changed the file since.
    /// Returns those paths.
    pub fn back(&self) -> Result<Vec<RepoPath>> {
        let mut left = Vec::new();
        for (number, swap) in self.swaps().rev() {
            if !self.is_done(number, swap)? {
                continue;
            }
            let blocked = swap.new == Content::Absent && self.is_blocked(swap);
            let now = Content::at(&self.checkout, &swap.path)?;
            if blocked || now != swap.new {
                left.extend((now != swap.old).then(|| swap.path.clone()));
            } else {
                self.swap(number, swap, &swap.new, &swap.old)?;
            }
        }
        self.remove_empty(self.journal.new_folders.iter().rev())?;
        self.sync().map(|()| left)
    }

    /// Whether the swap folder holds something that is neither side of the landing, and so is the user's.
    pub fn holds_strays(&self) -> Result<bool> {
        for (number, swap) in self.swaps() {
            if ![&swap.old, &swap.new, &Content::Absent]
                .contains(&&self.in_swap_folder(number, swap)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes the folders that the deletions emptied, as git does, but not one that a shell stands in.
    pub fn tidy(&self) -> Result<()> {
        let here = std::env::current_dir().unwrap_or_default();
        let deleted = self.journal.swaps.iter().filter(|swap| swap.new == Content::Absent);
        let folders: BTreeSet<_> = deleted.flat_map(|swap| swap.path.ancestors()).collect();
        self.remove_empty(
            folders.iter().rev().filter(|folder| self.checkout.path_of(folder.as_bytes()) != here),
        )
    }

    fn swaps(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Swap)> + use<'a> {
        self.journal.swaps.iter().enumerate()
    }

    /// Turns the checkout's `from` into `to`.
    fn swap(&self, number: usize, swap: &Swap, from: &Content, to: &Content) -> Result<()> {
        let (swap_folder, spare_name) = self.place(number, swap)?;
        let name = swap.path.name();
        if *from == Content::Absent {
            let folder = self.checkout.descend_creating(&swap.path.parent())?;
            remove_empty_tree(&folder, name)?;
            return swap_folder.move_to(&spare_name, &folder, name);
        }
        let folder = self
            .checkout
            .descend(&swap.path.parent())?
            .ok_or(std::io::ErrorKind::NotFound)
            .at("replace", swap.path.as_path())?;
        match to {
            Content::Absent => folder.move_to(name, &swap_folder, &spare_name),
            _ => swap_folder.exchange(&spare_name, &folder, name),
        }
    }

    fn place(&self, number: usize, swap: &Swap) -> Result<(Dir, Vec<u8>)> {
        Ok(match swap.new {
            Content::Absent => {
                (self.gone.descend_creating(&RepoPath::default())?, number.to_string().into())
            }
            _ => (self.new.descend_creating(&swap.path.parent())?, swap.path.name().to_vec()),
        })
    }

    /// A folder counts as something here: the user may have put one in a file's place.
    fn in_swap_folder(&self, number: usize, swap: &Swap) -> Result<Content> {
        let (swap_folder, name) = self.place(number, swap)?;
        match swap_folder.stat(&name)? {
            Some(stat) if stat.kind == FileKind::Folder => Ok(Content::Special),
            _ => Content::of(&swap_folder, &name),
        }
    }

    fn is_done(&self, number: usize, swap: &Swap) -> Result<bool> {
        Ok(self.in_swap_folder(number, swap)? != swap.new)
    }

    /// Whether a file cannot be put at the path, for a file above it or files beneath it.
    fn is_blocked(&self, swap: &Swap) -> bool {
        let kind =
            |path: &RepoPath| self.checkout.stat_path(path).ok().flatten().map(|stat| stat.kind);
        let filled = || {
            crate::snapshot::files_within(&self.checkout, &swap.path)
                .is_ok_and(|files| !files.is_empty())
        };
        swap.path
            .ancestors()
            .any(|folder| kind(&folder).is_some_and(|kind| kind != FileKind::Folder))
            || kind(&swap.path) == Some(FileKind::Folder) && filled()
    }

    fn remove_empty<'p>(&self, folders: impl Iterator<Item = &'p RepoPath>) -> Result<()> {
        for folder in folders {
            self.checkout
                .descend(&folder.parent())?
                .map(|parent| parent.remove_if_empty(folder.name()))
                .transpose()?;
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let changed =
            self.journal.swaps.iter().map(|swap| &swap.path).chain(&self.journal.new_folders);
        let folders: BTreeSet<_> = changed.map(RepoPath::parent).collect();
        let real =
            |folder: &&RepoPath| self.checkout.descend(folder).is_ok_and(|dir| dir.is_some());
        let mut paths: Vec<PathBuf> = folders
            .iter()
            .filter(real)
            .map(|folder| self.checkout.path_of(folder.as_bytes()))
            .collect();
        paths.extend(
            folders
                .iter()
                .filter(|folder| self.new.descend(folder).is_ok_and(|dir| dir.is_some()))
                .map(|folder| self.new.path_of(folder.as_bytes())),
        );
        paths.push(self.gone.path_of(b""));
        fs::sync_all(&paths)
    }
}

/// Removes `name` if it is a folder with nothing but such folders in it.
fn remove_empty_tree(parent: &Dir, name: &[u8]) -> Result<()> {
    if let Some(folder) = parent.child(name)? {
        folder.names()?.iter().try_for_each(|name| remove_empty_tree(&folder, name))?;
        parent.remove_if_empty(name)?;
    }
    Ok(())
}
