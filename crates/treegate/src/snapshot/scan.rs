//! Comparing a folder with its manifest: one `stat` for each file, and a listing only of the
//! folders that have changed.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use rayon::prelude::*;

use super::manifest::{Folder, Known, position};
use crate::error::Result;
use crate::fs::{Dir, Kind, Stat, Time, WatchId, Watcher};
use crate::path::RepoPath;

#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub path: RepoPath,
    pub stat: Stat,
}

#[derive(Debug, Default)]
pub(super) struct Scan {
    /// Known files that are there, and may differ.
    pub changed: Vec<Found>,
    pub missing: Vec<RepoPath>,
    /// The outermost things that the manifest does not know.
    pub others: Vec<Found>,
    pub submodules: Vec<RepoPath>,
    /// How many folders were found tidy, and need not be listed again.
    pub learned: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    User,
    /// Folders whose permissions were taken away get them back.
    Treegate,
}

/// When the files of a folder that has the same names as before need no `stat`.
#[derive(Clone, Copy)]
pub(super) enum Shortcut<'a> {
    Never,
    /// A write in place goes unseen, so the caller has to scan in full later.
    Always,
    /// When the watcher has heard nothing there, and it is not one of the folders that `matter`.
    Unheard {
        watcher: &'a Watcher,
        stirred: Option<&'a HashSet<WatchId>>,
        matter: &'a BTreeSet<RepoPath>,
    },
}

#[derive(Clone, Copy)]
struct Pass<'a> {
    owner: Owner,
    shortcut: Shortcut<'a>,
    now: Time,
}

pub(super) fn scan(
    root: &Path,
    known: &mut Folder,
    owner: Owner,
    shortcut: Shortcut<'_>,
) -> Result<Scan> {
    let pass = Pass { owner, shortcut, now: Time::now() };
    let mut scan = visit(&Dir::open(root)?, &RepoPath::default(), known, pass)?;
    scan.others.retain(|other| other.path.as_bytes() != b".git");
    Ok(scan)
}

fn visit(dir: &Dir, path: &RepoPath, known: &mut Folder, pass: Pass<'_>) -> Result<Scan> {
    let stamp = dir.own_stat()?.stamp;
    let can_skip = known.stamp == Some(stamp)
        && match pass.shortcut {
            Shortcut::Never => false,
            Shortcut::Always => known.files.iter().all(|(_, state)| matches!(state, Known::At(_))),
            Shortcut::Unheard { stirred, matter, .. } => {
                known.watch.zip(stirred).is_some_and(|(id, stirred)| !stirred.contains(&id))
                    && !matter.contains(path)
            }
        };
    let scan = if can_skip { Scan::default() } else { examine(dir, path, known, pass)? };
    let inner = known.folders.par_iter_mut().map(|(name, folder)| {
        let path = path.join(&**name);
        let child = if pass.owner == Owner::User { dir.child(name) } else { dir.owned_child(name) };
        match child? {
            Some(child) => visit(&child, &path, folder, pass),
            None => Ok(all_missing(&path, folder)),
        }
    });
    Ok(scan.with(inner.try_reduce(Scan::default, |a, b| Ok(a.with(b)))?))
}

/// One folder's own entries.
fn examine(dir: &Dir, path: &RepoPath, known: &mut Folder, pass: Pass<'_>) -> Result<Scan> {
    let mut watch = match pass.shortcut {
        Shortcut::Unheard { watcher, .. } => watcher.watch(&dir.path_of(b"")),
        _ => None,
    };
    let (mut scan, stamp) = (Scan::default(), dir.own_stat()?.stamp);
    for (name, state) in &known.files {
        match (*state, dir.stat(name)?) {
            (Known::At(stamp), Some(stat)) if stat.stamp == stamp => {
                watch = watch.filter(|_| !stat.linked)
            }
            (Known::Sparse, None) => {}
            (Known::Submodule, Some(stat)) if stat.kind == Kind::Folder => {
                scan.submodules.push(path.join(name))
            }
            (_, Some(stat)) if stat.is_blob() => {
                scan.changed.push(Found { path: path.join(name), stat })
            }
            (_, stat) => {
                scan.missing.push(path.join(name));
                scan.others.extend(stat.map(|stat| Found { path: path.join(name), stat }));
            }
        }
    }
    if known.stamp != Some(stamp) {
        let mut tidy = stamp.is_settled(pass.now);
        for name in dir.names()?.iter().filter(|name| position(&known.files, name).is_err()) {
            if let Some(stat) = dir.stat(name)?
                && (stat.kind != Kind::Folder || position(&known.folders, name).is_err())
            {
                tidy = false;
                scan.others.push(Found { path: path.join(name), stat });
            }
        }
        known.stamp = tidy.then_some(stamp);
        scan.learned += usize::from(tidy);
    }
    let is_as_known =
        scan.changed.is_empty() && scan.missing.is_empty() && scan.submodules.is_empty();
    known.watch = watch.filter(|_| is_as_known);
    Ok(scan)
}

fn all_missing(path: &RepoPath, folder: &mut Folder) -> Scan {
    // If it comes back, what was heard while it was away has been forgotten.
    fn forget(folder: &mut Folder) {
        folder.watch = None;
        folder.folders.iter_mut().for_each(|(_, inner)| forget(inner));
    }
    forget(folder);
    let mut missing = Vec::new();
    folder.each_file(path, &mut |path, known| {
        missing.extend((known != Known::Sparse).then_some(path))
    });
    Scan { missing, ..Scan::default() }
}

impl Scan {
    fn with(mut self, other: Self) -> Self {
        self.changed.extend(other.changed);
        self.missing.extend(other.missing);
        self.others.extend(other.others);
        self.submodules.extend(other.submodules);
        self.learned += other.learned;
        self
    }
}
