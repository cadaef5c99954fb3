//! Comparing a folder with its manifest: one `stat` for each file, and a listing only of the
//! folders that have changed.

use std::path::Path;

use rayon::prelude::*;

use super::manifest::{Folder, Known, position};
use crate::error::Result;
use crate::fs::{Dir, Kind, Stat, Time};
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

pub(super) fn scan(root: &Path, known: &mut Folder, owner: Owner) -> Result<Scan> {
    let mut scan = visit(&Dir::open(root)?, &RepoPath::default(), known, owner, Time::now())?;
    scan.others.retain(|other| other.path.as_bytes() != b".git");
    Ok(scan)
}

fn visit(dir: &Dir, path: &RepoPath, known: &mut Folder, owner: Owner, now: Time) -> Result<Scan> {
    let mut scan = Scan::default();
    let stamp = dir.own_stat()?.stamp;
    for (name, state) in &known.files {
        match (*state, dir.stat(name)?) {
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
    if known.stamp != Some(stamp) {
        let mut tidy = stamp.is_settled(now);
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
    let inner = known.folders.par_iter_mut().map(|(name, folder)| {
        let path = path.join(&**name);
        let child = if owner == Owner::User { dir.child(name) } else { dir.owned_child(name) };
        match child? {
            Some(child) => visit(&child, &path, folder, owner, now),
            None => Ok(all_missing(&path, folder)),
        }
    });
    Ok(scan.with(inner.try_reduce(Scan::default, |a, b| Ok(a.with(b)))?))
}

fn all_missing(path: &RepoPath, folder: &Folder) -> Scan {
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
