//! Starting a worktree's build caches from the checkout's, without ever buying a false pass.

use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::WorktreeExtras;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::event::Emit;
use crate::fs::{self, Content, CopyRules, Dir, Stamp};
use crate::ids::key_of;
use crate::path::RepoPath;

pub(crate) const NODE_LOCK_FILES: &[&str] = &[
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock",
    "bun.lockb",
];

/// Without reflinks, a larger cache costs more to copy than it is likely to save.
const MAX_COPY_BYTES: u64 = 2 << 30;

/// The caches that were copied into one worktree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CopiedCaches {
    /// From before any source file was written there.
    born: SystemTime,
    /// Each with a key for what it was a copy of.
    made: Vec<(RepoPath, String)>,
}

impl CopiedCaches {
    pub fn none() -> Self {
        Self { born: SystemTime::now(), made: Vec::new() }
    }

    /// For the same files without their caches.
    pub fn cleared(&self) -> Self {
        Self { born: self.born, made: Vec::new() }
    }

    /// A build tool takes an output that is newer than its source to be up to date. So nothing
    /// that was built elsewhere may be dated later than this.
    pub fn latest_time(&self) -> SystemTime {
        self.born - Duration::from_secs(2)
    }

    /// Makes or renews the copies in `root`, which is checked out and which commands know as
    /// `seen`, and lists those it wrote.
    /// `spared` are the untracked things that `root` has from before.
    pub fn refresh(
        &mut self,
        extras: &WorktreeExtras,
        (root, seen): (&Path, &Path),
        spared: &[RepoPath],
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<Vec<RepoPath>> {
        let (source, top) = (Dir::open(&extras.checkout)?, Dir::open(root)?);
        let mut caches: Vec<_> =
            self.made.iter().map(|(path, _)| path).chain(&extras.caches).cloned().collect();
        caches.sort();
        caches.dedup();
        let mut written = Vec::new();
        for cache in caches {
            // Cargo checks its own cache, and `setup` looks after what it installs.
            let must_match = cache.name() == b"node_modules" && extras.settings.setup.is_none();
            let (mut key, mut usable) = (String::new(), extras.caches.contains(&cache));
            if must_match {
                let locks = lock_files(&top, &cache)?;
                if usable && locks != lock_files(&source, &cache)? {
                    usable = false;
                    events.warn(format!(
                        "{cache} was not copied, because the lock file differs from the checkout's; \
                         set `setup` under [worktrees] to install it"
                    ));
                }
                key = key_of(&(usable, locks, install_marks(&source, &cache)?));
            }
            let known = self.made.iter().position(|(path, _)| *path == cache);
            let present = top.stat_path(&cache)?.is_some();
            let current = known.is_some_and(|index| self.made[index].1 == key);
            let settled = if must_match { current && present } else { current || present };
            // What is there and was not spared belongs to the tree.
            if settled || present && !spared.contains(&cache) {
                continue;
            }
            self.made.retain(|(path, _)| *path != cache);
            top.remove_path(&cache)?;
            if usable
                && top.descend(&cache.parent())?.is_some()
                && self.copy(extras, (root, seen), &cache, events, cancel)?
            {
                written.push(cache.clone());
            }
            self.made.push((cache, key));
        }
        Ok(written)
    }

    fn copy(
        &self,
        extras: &WorktreeExtras,
        (root, seen): (&Path, &Path),
        cache: &RepoPath,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<bool> {
        let (from, to) = (extras.checkout.join(cache.as_path()), root.join(cache.as_path()));
        let can_reflink = || {
            let file = fs::list(&from).into_iter().find(|entry| entry.is_file());
            let cloned = file.is_some_and(|file| reflink_copy::reflink(file, &to).is_ok());
            fs::remove_file(&to).map(|()| cloned)
        };
        // Nothing rebuilds node_modules by itself, so it is copied whatever its size.
        if cache.name() == b"target" && !can_reflink()? && fs::disk_use(&from) > MAX_COPY_BYTES {
            events.warn(format!(
                "{cache} was not copied: it is over 2 GiB and this file system has no reflinks"
            ));
            return Ok(false);
        }
        let (moves, not_after) = ((extras.checkout.as_path(), seen), self.latest_time());
        let rules = CopyRules { moves, rewrites_all: false, not_after, cancel };
        if let Err(error) = fs::copy_tree(&extras.checkout, root, cache, &rules) {
            fs::remove_all(&to)?;
            cancel.check()?;
            events.warn(format!("{cache} was not copied: {error}"));
            return Ok(false);
        }
        Ok(true)
    }
}

fn lock_files(top: &Dir, cache: &RepoPath) -> Result<Vec<Content>> {
    let folders = cache.ancestors().chain([RepoPath::default()]);
    let paths =
        folders.flat_map(|folder| NODE_LOCK_FILES.iter().map(move |name| folder.join(name)));
    paths.map(|path| Content::at(top, &path)).collect()
}

/// Changes whenever a package manager installs into `cache`.
pub(super) fn install_marks(top: &Dir, cache: &RepoPath) -> Result<Vec<Option<Stamp>>> {
    let marks = [".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"];
    let paths = marks.iter().map(|name| cache.join(name)).chain([cache.clone()]);
    paths.map(|path| Ok(top.stat_path(&path)?.map(|stat| stat.stamp))).collect()
}
