//! Commands that run in a worktree with the user's rights, inside the fence: workers and `setup`.

use std::path::{Path, PathBuf};

use crate::config::{Approval, Program};
use crate::error::{Context, Error, Result};
use crate::event::Emit;
use crate::fs;
use crate::git::{RefName, Registration, Repo};
use crate::process::{Exit, Log};
use crate::sandbox::{Access, Fence, Launch, Policy};

/// The fence round one worktree.
pub(crate) struct Confinement<'a> {
    pub fence: Option<&'a Fence>,
    pub repo: &'a Repo,
    pub pool: &'a Path,
    pub own: &'a Registration,
    /// A scratch folder of the worktree's own.
    pub tmp: PathBuf,
}

impl Confinement<'_> {
    /// Runs a command after `adjust` has changed the fence's rules. What that returns is kept until
    /// the command has ended.
    pub fn run<T>(
        &self,
        launch: &Launch<'_>,
        adjust: impl FnOnce(&mut Policy) -> Result<T>,
    ) -> std::io::Result<Exit> {
        let Some(fence) = self.fence else { return launch.run() };
        let mut policy = self.policy().map_err(std::io::Error::other)?;
        let _kept = adjust(&mut policy).map_err(std::io::Error::other)?;
        launch.run_fenced(fence, &policy, &self.tmp)
    }

    /// Gives the command copies of git's config and hooks, which are thrown away afterwards. Hook
    /// installers such as husky then succeed, and the rest of the git dir is as it was. A fence that
    /// cannot mount leaves the real ones read-only.
    pub fn with_own_settings(&self, policy: &mut Policy) -> Result<()> {
        if !self.fence.is_some_and(Fence::can_mount) {
            return Ok(());
        }
        let (common, own) = (&self.repo.common_dir, self.tmp.join("git"));
        fs::own_dir(&own.join("hooks"))?;
        std::fs::copy(common.join("config"), own.join("config")).at("copy", common)?;
        for entry in
            fs::list(common).iter().filter(|it| it.extension().is_none_or(|it| it != "lock"))
        {
            let access = policy.access(entry).filter(|_| entry.is_dir());
            policy.show(entry, entry, access.unwrap_or(Access::Read));
        }
        ["config", "hooks"].iter().for_each(|name| _ = policy.take_within(&common.join(name)));
        policy.show(&own, common, Access::Write);
        Ok(())
    }

    /// The branches that are in use in the user's worktrees. Without a fence, none is guarded.
    pub fn guarded_branches(&self) -> Result<Vec<RefName>> {
        let all = if self.fence.is_some() { self.repo.branches_in_use()? } else { Vec::new() };
        let is_users =
            |it: &Registration| !it.root.starts_with(self.pool) && it.git_dir != self.own.git_dir;
        Ok(all
            .into_iter()
            .filter(|(_, worktree)| is_users(worktree))
            .map(|(branch, _)| branch)
            .collect())
    }

    fn policy(&self) -> Result<Policy> {
        let (mut policy, common) = (Policy::default(), &self.repo.common_dir);
        let others = self.repo.worktrees().into_iter().map(|worktree| worktree.root);
        for root in others.filter(|root| !root.starts_with(self.pool)) {
            policy.set(&root, Access::Read);
        }
        // Commits made in the worktree go to the shared objects and refs.
        policy.set(common, Access::Write);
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
            policy.set(&path, Access::Read);
        }
        policy.set(&self.repo.work_tree, Access::Read);
        for file in self.guarded_branches()?.iter().filter_map(|it| self.repo.loose_file_of(it)) {
            policy.set(&file, Access::Read);
        }
        policy.set(self.pool, Access::Read);
        for path in [&self.own.root, &self.own.git_dir, &self.tmp] {
            policy.set(path, Access::Write);
        }
        Ok(policy)
    }
}

/// Has `run` start `setup` with its output in `log`, and fails unless that exits 0.
pub(crate) fn run_setup(
    setup: &Program,
    log: &Path,
    events: &dyn Emit,
    run: impl FnOnce(&Log<'_>) -> Result<std::io::Result<Exit>>,
) -> Result<()> {
    let log = Log::create(log, events)?;
    let reason = match run(&log)? {
        Ok(Exit::Code(0)) => return Ok(()),
        Ok(Exit::Cancelled) => return Err(Error::interrupted()),
        Ok(exit) => exit.to_string(),
        Err(error) => format!("could not start: {error}"),
    };
    let output = format!(
        "{}\nAll of its output is in {}",
        log.failure_excerpt()?.trim_end(),
        log.path().display()
    );
    Err(Error::SetupFailed { command: setup.text(), reason, output, report: None })
}
