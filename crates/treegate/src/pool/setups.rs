//! The results of `setup`, which all the slots of a pool share.
//!
//! Each is made once, from the user's own files in a slot that has been cleared of all else. Slots
//! get copies, so neither a worker nor a gate can change what the next slot gets.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Pool;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{self, CopyRules, Dir, Lock};
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::snapshot::files_within;
use crate::worktree;

/// So many results are kept, which covers going back and forth between a few branches.
const MAX_RESULTS: usize = 4;

/// What one run of `setup` has made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Made {
    /// The tree that it ran on, and the path at which it saw that.
    pub tree: TreeId,
    pub seen_at: RepoPath,
    /// The `keep` folders.
    pub caches: Vec<RepoPath>,
    /// Everything else.
    pub products: Vec<RepoPath>,
}

impl Made {
    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.caches.iter().chain(&self.products)
    }
}

/// The place for the result of `setup` for one value of its inputs.
pub(super) struct SharedSetup<'a> {
    pool: &'a Pool,
    key: &'a str,
    dir: PathBuf,
}

impl Pool {
    /// The file that vouches for each result. Its time is that of the result's last use.
    pub(super) fn setup_records(&self) -> Vec<PathBuf> {
        fs::list(&self.root.join("setups")).iter().map(|dir| dir.join("made.json")).collect()
    }
    pub(super) fn shared_setup<'a>(&'a self, key: &'a str) -> SharedSetup<'a> {
        SharedSetup { pool: self, key, dir: self.root.join("setups").join(&key[..16]) }
    }
}

impl SharedSetup<'_> {
    /// Whoever holds this may make the result.
    pub fn lock(&self, cancel: &CancelToken) -> Result<Lock> {
        // A few names for all keys, so that lock files do not pile up.
        let path = self.pool.site.lock_path(&format!("setup-{}", &self.key[..1]));
        Lock::acquire_unless(&path, &mut || cancel.check())
    }

    /// The result, if there is one.
    pub fn made(&self) -> Option<Made> {
        fs::read_json(&self.record())
    }

    /// Moves what `setup` has `made` in `root` here. The caller holds the lock.
    pub fn store(&self, root: &Path, made: &Made) -> Result<()> {
        worktree::discard(&self.dir, &self.pool.trash())?;
        fs::own_dir(&self.files())?;
        let (from, to) = (Dir::open(root)?, Dir::open(&self.files())?);
        for path in made.paths() {
            let folder = to.descend_creating(&path.parent())?;
            from.move_out(path, &folder.path_of(path.name()))?;
        }
        // The record vouches for the files, so they must be on the disk before it is.
        let files = files_within(&Dir::open(&self.dir)?, &RepoPath::new("files"))?.into_iter();
        let plain = files
            .filter(|it| it.stat.kind == fs::FileKind::File && it.stat.permissions & 0o400 != 0);
        fs::sync_all(&plain.map(|it| self.dir.join(it.path.as_path())).collect::<Vec<_>>())?;
        fs::replace_json(&self.record(), made)?;
        self.drop_oldest()
    }

    /// Copies the result into `root`, which commands know as `seen`. What `root` has at those paths
    /// must be gone. Returns `false` if the result was dropped meanwhile.
    pub fn copy_to(
        &self,
        made: &Made,
        (root, seen): (&Path, &Path),
        latest_time: SystemTime,
        cancel: &CancelToken,
    ) -> Result<bool> {
        let used = std::fs::File::open(self.record());
        let _ = used.and_then(|record| record.set_modified(SystemTime::now()));
        let top = Dir::open(root)?;
        for path in made.paths() {
            // What the tree has at that path, or in the way of it, comes first.
            if top.descend_creating(&path.parent()).is_err() || top.stat_path(path)?.is_some() {
                continue;
            }
            // Python compiles a package again if its times change.
            let is_installation = fs::is_installation(&self.files().join(path.as_path()));
            let rules = CopyRules {
                moves: (made.seen_at.as_path(), seen),
                // A short path, such as /app, also turns up in packages with another meaning.
                rewrites_all: !is_installation || made.seen_at.as_path().components().count() > 3,
                not_after: if is_installation { SystemTime::now() } else { latest_time },
                cancel,
            };
            fs::copy_tree(&self.files(), root, path, &rules)?;
        }
        Ok(self.record().exists())
    }

    fn drop_oldest(&self) -> Result<()> {
        let used = |file: PathBuf| {
            Some((file.metadata().ok()?.modified().ok()?, file.parent()?.to_owned()))
        };
        let mut all: Vec<_> = self.pool.setup_records().into_iter().filter_map(used).collect();
        all.sort();
        all.iter()
            .rev()
            .skip(MAX_RESULTS)
            .try_for_each(|(_, it)| worktree::discard(it, &self.pool.trash()))
    }

    fn files(&self) -> PathBuf {
        self.dir.join("files")
    }

    fn record(&self) -> PathBuf {
        self.dir.join("made.json")
    }
}
