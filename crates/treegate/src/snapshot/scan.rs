//! Comparing a folder with its manifest: one `stat` for each file, a listing only of the folders
//! that have changed, and nothing at all where the watcher has reported nothing.

use std::path::Path;

use bstr::BString;
use rayon::prelude::*;

use super::folder::{Folder, Known};
use super::manifest::Manifest;
use crate::error::Result;
use crate::fs::{Dir, FileKind, MAX_OPEN_LEVELS, Stamp, Stat, Time, Watcher};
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
    /// Known files and folders whose names are now spelled differently, on a file system that ignores that.
    pub respelled: Vec<RepoPath>,
    /// How many known files were looked at.
    pub examined: usize,
    /// How many folders turned out to hold only known names, and need not be listed again.
    pub learned: usize,
}

/// What a scan does about a folder whose mode keeps its owner out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FolderModes {
    Leave,
    /// Folders whose permissions were taken away get them back.
    Restore,
}

#[derive(Clone, Copy)]
struct ScanContext<'a> {
    top: &'a Dir,
    modes: FolderModes,
    watcher: Option<&'a Watcher>,
    now: Time,
}

impl Manifest {
    /// As [`scan`], and it counts what was learned towards the next time that it is saved.
    pub fn scan(
        &mut self,
        root: &Path,
        modes: FolderModes,
        watcher: Option<&Watcher>,
    ) -> Result<Scan> {
        let found = scan(root, &mut self.root, modes, watcher)?;
        tracing::debug!("examined {} files in {}", found.examined, root.display());
        self.learned += found.learned;
        Ok(found)
    }
}

/// `watcher` is given each folder that is examined, before its files are.
pub(super) fn scan(
    root: &Path,
    known: &mut Folder,
    modes: FolderModes,
    watcher: Option<&Watcher>,
) -> Result<Scan> {
    let context = ScanContext { top: &Dir::open(root)?, modes, watcher, now: Time::now() };
    let mut scan = visit(Dir::open(root)?, &RepoPath::default(), known, context)?;
    scan.others.retain(|other| other.path.as_bytes() != b".git");
    Ok(scan)
}

fn visit(dir: Dir, path: &RepoPath, known: &mut Folder, context: ScanContext<'_>) -> Result<Scan> {
    // A change between the stamp and the watch would be missed by both, so the watch comes first.
    let watch = || context.watcher.and_then(|watcher| watcher.watch(&dir.path_of(b"")));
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
    let scan = if is_quiet { Scan::default() } else { examine(&dir, stamp, path, known, context)? };
    // An inner folder can be skipped only if no name here has changed. Otherwise it may have been
    // replaced by one that is not watched.
    let mut inner: Vec<_> =
        known.folders.iter_mut().filter(|(_, it)| !(is_quiet && it.is_all_quiet())).collect();
    // A very deep folder is closed now, and opened again from the top for each folder in it.
    let dir = Some(dir).filter(|_| path.components().count() < MAX_OPEN_LEVELS);
    let open = |parent: &Dir, name: &[u8]| match context.modes {
        FolderModes::Leave => parent.child(name),
        FolderModes::Restore => parent.owned_child(name),
    };
    let visit_inner = |(name, folder): &mut &mut (BString, Folder)| {
        let child = match &dir {
            Some(dir) => open(dir, name)?,
            None => context.top.descend(path)?.map_or(Ok(None), |dir| open(&dir, name))?,
        };
        let path = path.join(&**name);
        match child {
            Some(child) => visit(child, &path, folder, context),
            None => Ok(all_missing(&path, folder)),
        }
    };
    // Each parallel level takes much more stack than a plain one.
    if dir.is_none() {
        return inner.iter_mut().try_fold(scan, |scan, it| Ok(scan.with(visit_inner(it)?)));
    }
    let inner = inner.par_iter_mut().map(visit_inner);
    Ok(scan.with(inner.try_reduce(Scan::default, |a, b| Ok(a.with(b)))?))
}

/// Compares the entries that are directly in one folder with what is known of them.
fn examine(
    dir: &Dir,
    stamp: Stamp,
    path: &RepoPath,
    known: &mut Folder,
    context: ScanContext<'_>,
) -> Result<Scan> {
    known.quiet = false;
    let mut scan = Scan::default();
    let mut is_heard = known.watch.is_some();
    for (name, state) in known.files.iter() {
        let stat = dir.stat(name)?;
        scan.examined += 1;
        // The watcher hears no write through a hard link, and nothing inside a submodule.
        is_heard &= !stat.is_some_and(|stat| stat.linked || stat.kind == FileKind::Folder);
        match (state, stat) {
            (Known::At(stamp), Some(stat)) if stat.stamp == stamp => {}
            (Known::Sparse, None) => {}
            (Known::Submodule, Some(stat)) if stat.kind == FileKind::Folder => {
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
    let quiet = is_heard && scan.changed.is_empty() && scan.missing.is_empty();
    if known.stamp != Some(stamp) {
        let mut tidy = stamp.is_settled(context.now);
        for name in dir.names()?.iter().filter(|name| !known.files.contains(name)) {
            if let Some(stat) = dir.stat(name)?
                && (stat.kind != FileKind::Folder || !known.has_folder(name))
            {
                tidy = false;
                scan.others.push(Found { path: path.join(name), stat });
            }
        }
        known.stamp = tidy.then_some(stamp);
        scan.learned += usize::from(tidy);
    }
    known.quiet = quiet;
    Ok(scan)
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
        self
    }
}
