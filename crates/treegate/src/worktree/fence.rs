//! The fence: what a command with the user's rights must not write to, when it runs in one worktree.

use std::path::{Path, PathBuf};

use crate::config::Approval;
use crate::error::{Context, Result};
use crate::exec::{Access, Mounts};
use crate::fs;
use crate::git::{RefName, Registration, Repo};

/// The fence round one worktree.
pub(crate) struct Fence<'a> {
    pub repo: &'a Repo,
    pub pool: &'a Path,
    pub own: &'a Registration,
    /// A scratch folder of the worktree's own.
    pub tmp: PathBuf,
}

impl Fence<'_> {
    /// Gives the command copies of git's config and hooks, which are thrown away afterwards. Hook
    /// installers such as husky then succeed, and the rest of the git dir is as it was. It takes a sandbox that
    /// can mount.
    pub fn add_own_settings(&self, mounts: &mut Mounts) -> Result<()> {
        let common = &self.repo.common_dir;
        let own = self.tmp.join("git");
        fs::own_dir(&own.join("hooks"))?;
        std::fs::copy(common.join("config"), own.join("config")).at("copy", common)?;
        for entry in
            fs::list(common).iter().filter(|it| it.extension().is_none_or(|it| it != "lock"))
        {
            let access = mounts.access(entry).filter(|_| entry.is_dir());
            mounts.show(entry, entry, access.unwrap_or(Access::Read));
        }
        ["config", "hooks"].iter().for_each(|name| _ = mounts.take_within(&common.join(name)));
        mounts.show(&own, common, Access::Write);
        Ok(())
    }

    /// The branches that are in use in the user's worktrees.
    pub fn guarded_branches(&self) -> Result<Vec<RefName>> {
        let all = self.repo.branches_in_use()?;
        let is_users =
            |it: &Registration| !it.root.starts_with(self.pool) && it.git_dir != self.own.git_dir;
        Ok(all
            .into_iter()
            .filter(|(_, worktree)| is_users(worktree))
            .map(|(branch, _)| branch)
            .collect())
    }

    pub fn mounts(&self) -> Result<Mounts> {
        let mut mounts = Mounts::default();
        let common = &self.repo.common_dir;
        let others = self.repo.worktrees().into_iter().map(|worktree| worktree.root);
        for root in others.filter(|root| !root.starts_with(self.pool)) {
            mounts.set(&root, Access::Read);
        }
        // Commits made in the worktree go to the shared objects and refs.
        mounts.set(common, Access::Write);
        // What does not exist cannot be fenced.
        let guarded = [common.join("hooks"), Approval::folder()?];
        let _ = guarded.iter().try_for_each(|folder| fs::own_dir(folder));
        let names = [
            "config",
            "config.worktree",
            "info",
            "HEAD",
            "index",
            "treegate",
            "worktrees",
            "modules",
        ];
        // A program named in any file of git's settings would run outside the fence.
        let settings = self.repo.setting_files().into_iter().filter(|it| !it.starts_with("/dev"));
        for path in names.iter().map(|name| common.join(name)).chain(guarded).chain(settings) {
            mounts.set(&path, Access::Read);
        }
        mounts.set(&self.repo.work_tree, Access::Read);
        for file in self.guarded_branches()?.iter().filter_map(|it| self.repo.loose_file_of(it)) {
            mounts.protect_fleeting(&file);
        }
        mounts.set(self.pool, Access::Read);
        for path in [&self.own.root, &self.own.git_dir, &self.tmp] {
            mounts.set(path, Access::Write);
        }
        Ok(mounts)
    }
}
