//! Files that git knows nothing of, such as dependencies and build caches: what there is of them,
//! and keeping one copy equal to another by writing only what differs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use serde::{Deserialize, Serialize};

use super::Found;
use crate::error::{Context, Result};
use crate::fs::{self, CopyRules, Dir, FileKind, Stamp, Time};
use crate::path::RepoPath;

/// How much a folder holds. It changes if a power cut empties a file or a cache cleaner takes one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub names: u64,
    pub bytes: u64,
}

/// Everything at or beneath some paths of a folder that treegate owns.
pub(crate) struct Contents(pub Vec<Found>);

/// The stamp of each file of some [`Contents`]. A folder has none.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Inventory(BTreeMap<RepoPath, Option<Stamp>>);

impl Contents {
    /// Of the whole folder.
    pub fn of(root: &Path) -> Result<Self> {
        let names: Vec<_> = Dir::open(root)?.names()?.iter().map(RepoPath::new).collect();
        Self::at(root, &names, &|_| false)
    }

    /// It leaves out what `skips` picks, and all beneath that. Folders whose permissions were taken
    /// away get them back.
    pub fn at<'a>(
        root: &Path,
        paths: impl IntoIterator<Item = &'a RepoPath>,
        skips: &(dyn Fn(&RepoPath) -> bool + Sync),
    ) -> Result<Self> {
        let top = Dir::open(root)?;
        let mut level = Vec::new();
        for path in paths {
            level.extend(top.stat_path(path)?.map(|stat| Found { path: path.clone(), stat }));
        }
        let inside = |folder: &Found| {
            if folder.stat.permissions & 0o700 != 0o700 {
                top.descend(&folder.path.parent())?
                    .map(|it| it.owned_child(folder.path.name()))
                    .transpose()?;
            }
            super::list(&top, &folder.path)
        };
        let mut all = Vec::new();
        while !level.is_empty() {
            let folders = level.par_iter().filter(|it| it.stat.kind == FileKind::Folder);
            let below = folders.map(inside).collect::<Result<Vec<_>>>()?;
            all.append(&mut level);
            level.extend(below.into_iter().flatten().filter(|it| !skips(&it.path)));
        }
        Ok(Self(all))
    }

    pub fn tally(&self) -> Tally {
        Tally { names: self.0.len() as u64, bytes: self.files().map(|it| it.stat.size).sum() }
    }

    /// The modification time of the oldest file.
    pub fn oldest(&self) -> Option<Time> {
        self.files().map(|it| it.stat.modified).min()
    }

    /// A time after which nothing here was modified. No source could be newer than something that
    /// is dated in the future, so that is dated now.
    pub fn settle_times(&self, root: &Path) -> Result<Time> {
        let now = Time::now();
        let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
        let times =
            Timestamps { last_access: time(UTIME_OMIT), last_modification: time(UTIME_NOW) };
        for found in self.0.iter().filter(|it| it.stat.modified > now) {
            let file = root.join(found.path.as_path());
            rustix::fs::utimensat(CWD, &file, &times, AtFlags::SYMLINK_NOFOLLOW)
                .at("touch", file)?;
        }
        let newest = self.0.iter().map(|it| it.stat.modified).max();
        Ok(newest.unwrap_or_default().min(Time::now()))
    }

    pub fn inventory(self) -> Inventory {
        let stamp =
            |it: Found| (it.path, (it.stat.kind != FileKind::Folder).then_some(it.stat.stamp));
        Inventory(self.0.into_iter().map(stamp).collect())
    }

    fn files(&self) -> impl Iterator<Item = &Found> {
        self.0.iter().filter(|it| it.stat.kind == FileKind::File)
    }
}

impl Inventory {
    pub fn has(&self, path: &RepoPath) -> bool {
        self.0.contains_key(path)
    }

    /// The outermost paths at which the two differ.
    pub fn differences(&self, other: &Self) -> BTreeSet<RepoPath> {
        let paths = self.0.keys().chain(other.0.keys());
        let all: BTreeSet<_> = paths.filter(|path| self.0.get(path) != other.0.get(path)).collect();
        let is_outermost = |path: &&&RepoPath| !path.ancestors().any(|it| all.contains(&it));
        all.iter().filter(is_outermost).map(|path| (*path).clone()).collect()
    }

    /// Removes and returns what is at or beneath the `paths`.
    pub fn take_within(&mut self, paths: &BTreeSet<RepoPath>) -> Self {
        let is_within = |path: &RepoPath| path.is_within_any(paths);
        let (within, rest) =
            std::mem::take(&mut self.0).into_iter().partition(|it| is_within(&it.0));
        self.0 = rest;
        Self(within)
    }

    pub fn add(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }
}

/// Makes `path` in the folder `to` what it is in `from`, where it may be absent.
pub(crate) fn copy_over(
    from: &Path,
    to: &Path,
    path: &RepoPath,
    rules: &CopyRules<'_>,
) -> Result<()> {
    let top = Dir::open(to)?;
    top.remove_path(path)?;
    if Dir::open(from)?.stat_path(path)?.is_some() {
        top.descend_creating(&path.parent())?;
        fs::copy_tree(from, to, path, rules)?;
    }
    Ok(())
}
