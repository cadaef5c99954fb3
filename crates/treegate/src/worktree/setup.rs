//! Commands that run in a worktree with the user's rights, inside the fence: workers and `setup`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::config::{Approval, Program};
use crate::error::{Error, Result};
use crate::event::{Emit, Stage, stage};
use crate::fs;
use crate::git::{RefName, Registration, Repo};
use crate::process::{Exit, Limits, Log, Streams};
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
    pub fn run(&self, launch: &Launch<'_>) -> std::io::Result<Exit> {
        match self.fence {
            Some(fence) => {
                launch.run_fenced(fence, &self.policy().map_err(std::io::Error::other)?, &self.tmp)
            }
            None => launch.run(),
        }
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

/// Runs `setup` at the root of the confined worktree, with its output in `log`.
pub(crate) fn run_setup(
    setup: &Program,
    confinement: &Confinement<'_>,
    env: &[(String, OsString)],
    log: &Path,
    limits: Limits<'_>,
    events: &dyn Emit,
) -> Result<()> {
    stage(events, Stage::Setup, || {
        let (log, root) = (Log::create(log, events)?, &confinement.own.root);
        let launch =
            Launch { argv: &setup.argv(), dir: root, env, streams: Streams::Log(&log), limits };
        let exit = confinement.run(&launch);
        // Some installers, husky among them, exit 0 after this.
        if confinement.fence.is_some() && log.excerpt()?.contains("config: Device or resource busy")
        {
            events.warn("the fence stopped `setup` from changing git's config; run it once in the checkout, or pass `--no-fence`".into());
        }
        let reason = match exit {
            Ok(Exit::Code(0)) => return Ok(()),
            Ok(Exit::Cancelled) => return Err(Error::interrupted()),
            Ok(exit) => exit.to_string(),
            Err(error) => format!("could not start: {error}"),
        };
        Err(Error::SetupFailed {
            command: setup.text(),
            reason,
            output: log.excerpt()?,
            report: None,
        })
    })
}
