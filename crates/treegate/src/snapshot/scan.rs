//! Comparing a folder with its manifest: one `stat` for each file, a listing only of the folders
//! that have changed, and nothing at all for those that are quiet.

use std::path::Path;

use rayon::prelude::*;

use super::folder::{Folder, Known};
use crate::error::Result;
use crate::fs::{Dir, Kind, Stamp, Stat, Time, Watcher};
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
    /// How many known files were looked at.
    pub examined: usize,
    /// How many folders were found tidy, and need not be listed again.
    pub learned: usize,
    /// Whether it met a hard link, or a folder without a watch, which could hold one.
    pub porous: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    AsItIs,
    /// Folders whose permissions were taken away get them back.
    Restore,
}

#[derive(Clone, Copy)]
struct Pass<'a> {
    access: Access,
    watcher: Option<&'a Watcher>,
    now: Time,
}

/// `watcher` is given each folder that is examined, before its files are.
pub(super) fn scan(
    root: &Path,
    known: &mut Folder,
    access: Access,
    watcher: Option<&Watcher>,
) -> Result<Scan> {
    let pass = Pass { access, watcher, now: Time::now() };
    let mut scan = visit(&Dir::open(root)?, &RepoPath::default(), known, pass)?;
    scan.others.retain(|other| other.path.as_bytes() != b".git");
    Ok(scan)
}

fn visit(dir: &Dir, path: &RepoPath, known: &mut Folder, pass: Pass<'_>) -> Result<Scan> {
    // A change between the stamp and the watch would be missed by both, so the watch comes first.
    let watch = || pass.watcher.and_then(|watcher| watcher.watch(&dir.path_of(b"")));
    let was_watched = known.watch.is_some();
    known.watch = known.watch.or_else(watch);
    let mut stamp = dir.own_stat()?.stamp;
    let is_same = known.stamp == Some(stamp);
    if was_watched && !is_same {
        // It may be another folder by now.
        known.watch = watch();
        stamp = dir.own_stat()?.stamp;
    }
    let is_quiet = is_same && known.quiet;
    let scan = if is_quiet { Scan::default() } else { examine(dir, stamp, path, known, pass)? };
    // Only where no name has changed is a quiet folder sure to be the one that is watched.
    let mut inner: Vec<_> =
        known.folders.iter_mut().filter(|(_, it)| !(is_quiet && it.is_all_quiet())).collect();
    let inner = inner.par_iter_mut().map(|(name, folder)| {
        let path = path.join(&**name);
        let child =
            if pass.access == Access::AsItIs { dir.child(name) } else { dir.owned_child(name) };
        match child? {
            Some(child) => visit(&child, &path, folder, pass),
            None => Ok(all_missing(&path, folder)),
        }
    });
    Ok(scan.with(inner.try_reduce(Scan::default, |a, b| Ok(a.with(b)))?))
}

/// One folder's own entries.
fn examine(
    dir: &Dir,
    stamp: Stamp,
    path: &RepoPath,
    known: &mut Folder,
    pass: Pass<'_>,
) -> Result<Scan> {
    known.quiet = false;
    let mut scan = Scan { porous: known.watch.is_none(), ..Scan::default() };
    for (name, state) in known.files.iter() {
        let stat = dir.stat(name)?;
        scan.examined += 1;
        scan.porous |= stat.is_some_and(is_porous);
        match (state, stat) {
            (Known::At(stamp), Some(stat)) if stat.stamp == stamp => {}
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
    let quiet = !scan.porous && scan.changed.is_empty() && scan.missing.is_empty();
    if known.stamp != Some(stamp) {
        let mut tidy = stamp.is_settled(pass.now);
        for name in dir.names()?.iter().filter(|name| !known.files.contains(name)) {
            if let Some(stat) = dir.stat(name)?
                && (stat.kind != Kind::Folder || !known.has_folder(name))
            {
                tidy = false;
                scan.porous |= is_porous(stat);
                scan.others.push(Found { path: path.join(name), stat });
            }
        }
        known.stamp = tidy.then_some(stamp);
        scan.learned += usize::from(tidy);
    }
    known.quiet = quiet;
    Ok(scan)
}

/// Of something that is not one of the manifest's folders.
fn is_porous(stat: Stat) -> bool {
    stat.linked || stat.kind == Kind::Folder
}

fn all_missing(path: &RepoPath, folder: &mut Folder) -> Scan {
    folder.doubt(&|_| true);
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
        self.examined += other.examined;
        self.learned += other.learned;
        self.porous |= other.porous;
        self
    }
}
