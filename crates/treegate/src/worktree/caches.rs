//! Copying the checkout's `target` and `node_modules` folders.

use std::path::Path;
use std::time::SystemTime;

use super::WorktreeExtras;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::event::Emit;
use crate::fs::{self, CopyRules, Dir, Stamp};
use crate::git::Repo;
use crate::ids::TreeId;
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

impl WorktreeExtras {
    /// The checkout's `target` folders.
    pub fn builds(&self) -> &[RepoPath] {
        &self.builds
    }

    /// The checkout's `node_modules` folders that suit a worktree of `tree`, which has the same lock files.
    pub fn installs_for(
        &self,
        repo: &Repo,
        tree: &TreeId,
        events: &dyn Emit,
    ) -> Result<Vec<RepoPath>> {
        let mut usable = Vec::new();
        for folder in &self.installs {
            let above = folder.ancestors().chain([RepoPath::default()]);
            let locks: Vec<_> = above
                .flat_map(|it| NODE_LOCK_FILES.iter().map(move |name| it.join(name)))
                .collect();
            let users = self.files.as_ref().map(|it| repo.entries(it, &locks)).transpose()?;
            if users != Some(repo.entries(tree, &locks)?) {
                let warning = format!(
                    "{folder} was not copied, because the lock file differs from the checkout's; \
                     set `setup` under [worktrees] to install it"
                );
                self.settings.setup.is_none().then(|| events.warn(warning));
            } else if repo.has_folder(tree, &folder.parent())?
                && !repo.has_anything(tree, folder)?
            {
                usable.push(folder.clone());
            }
        }
        Ok(usable)
    }

    /// The same, except that a slot gets none if `setup` installs them.
    pub fn installs_for_slot(
        &self,
        repo: &Repo,
        tree: &TreeId,
        events: &dyn Emit,
    ) -> Result<Vec<RepoPath>> {
        let line = self.settings.setup.as_ref().map(|it| it.text()).unwrap_or_default();
        let words: Vec<_> = line.split_whitespace().chain([""]).collect();
        let installs = words.windows(2).any(|pair| {
            matches!(pair, ["npm" | "pnpm" | "yarn" | "bun", "install" | "ci" | "i"] | ["yarn", ""])
        });
        if installs { Ok(Vec::new()) } else { self.installs_for(repo, tree, events) }
    }

    /// The result changes whenever a package manager installs into one of the checkout's `folders`.
    pub fn install_marks(&self, folders: &[RepoPath]) -> Result<Vec<(RepoPath, Option<Stamp>)>> {
        let top = Dir::open(&self.checkout)?;
        let marks = [".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"];
        let paths = folders
            .iter()
            .flat_map(|it| marks.iter().map(|name| it.join(name)).chain([it.clone()]));
        paths.map(|path| Ok((path.clone(), top.stat_path(&path)?.map(|stat| stat.stamp)))).collect()
    }

    /// Copies the checkout's `cache` into `root`, which commands know as `seen`, unless something is
    /// there already. No file is dated later than `not_after`. Returns whether it made the copy.
    pub fn copy_cache(
        &self,
        cache: &RepoPath,
        (root, seen): (&Path, &Path),
        not_after: SystemTime,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<bool> {
        let top = Dir::open(root)?;
        if top.stat_path(cache)?.is_some() || top.descend_creating(&cache.parent()).is_err() {
            return Ok(false);
        }
        let from = self.checkout.join(cache.as_path());
        let to = root.join(cache.as_path());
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
        let rules =
            CopyRules { moves: (&self.checkout, seen), rewrites_all: false, not_after, cancel };
        if let Err(error) = fs::copy_tree(&self.checkout, root, cache, &rules) {
            fs::remove_all(&to)?;
            cancel.check()?;
            events.warn(format!("{cache} was not copied: {error}"));
            return Ok(false);
        }
        Ok(true)
    }
}

/// A build tool takes an output that is newer than its source to be up to date. So nothing that was
/// built elsewhere may be dated later than this, in a worktree whose first file was written at `birth`.
pub(crate) fn before(birth: SystemTime) -> SystemTime {
    birth - std::time::Duration::from_secs(2)
}
