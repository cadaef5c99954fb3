//! Commands that run in a worktree with the user's rights, inside the fence: workers and `setup`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::config::{Approval, Program};
use crate::error::{Error, Result};
use crate::event::{Emit, Stage, stage};
use crate::fs;
use crate::git::{Registration, Repo};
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
        for path in names.iter().map(|name| common.join(name)).chain(guarded) {
            policy.set(&path, Access::Read);
        }
        policy.set(&self.repo.work_tree, Access::Read);
        if let Some(branch) = self.repo.head()?.branch {
            policy.set(&common.join(branch.as_str()), Access::Read);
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
