//! Running a confined worker. It sees what a gate sees, with the user's environment, network and
//! terminal, and with private layers over the package caches.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::Lease;
use crate::config::{self, Approval, SandboxSettings};
use crate::error::Result;
use crate::fs::{self, Dir};
use crate::path::RepoPath;
use crate::process::Exit;
use crate::sandbox::{
    Access, Backends, Environment, Fence, Launch, PackageFolders, Packages, Policy,
};
use crate::worktree::WorktreeExtras;

/// What decides how much a confined worker gets.
pub(crate) struct Allowance<'a> {
    pub fence: &'a Fence,
    pub settings: &'a SandboxSettings,
    pub extras: &'a WorktreeExtras,
    pub backends: &'a Backends,
    /// The run's logs, which its feedback names.
    pub logs: &'a Path,
    /// What this worker alone may see, such as an agent's state.
    pub rules: Policy,
}

impl Lease {
    /// The slot must have been lent a repository.
    pub fn run_worker(
        &self,
        launch: Launch<'_>,
        allowance: Allowance<'_>,
    ) -> Result<io::Result<Exit>> {
        let (settings, tools) = (allowance.settings, Environment::allowed(&[], true));
        let mut policy = self.policy(
            Some(&tools),
            &settings.worker_readable,
            &settings.worker_writable,
            &settings.secrets,
        )?;
        let view = match allowance.fence.can_mount() {
            true => self.mounted_view(&mut policy, allowance.extras)?,
            false => self.plain_view(&mut policy)?,
        };
        if let Ok(inside) = allowance.logs.strip_prefix(view.root.join(".git"))
            && Dir::open(&self.git().git_dir)?
                .descend_creating(&RepoPath::from_path(inside))
                .is_ok()
        {
            policy.show(allowance.logs, allowance.logs, Access::Read);
        }

        let mut own = Environment::default();
        self.provide_scratch(&view, &mut policy, &mut own);
        let (kind, of_setup) = match self.pool.can_layer(allowance.backends) {
            true => (Packages::Layered, self.dependencies.as_ref().map(|it| it.packages())),
            false => (Packages::Private, None),
        };
        let packages =
            PackageFolders { kind, own: &self.packages(), of_setup: of_setup.as_deref() };
        packages.provide(&mut policy, &mut own)?;
        let mut rules = allowance.rules;
        // Nothing but the slot may be shown where the checkout is.
        rules.take_within(&view.root);
        policy.add(rules);
        self.protect_settings(&view.root, &mut policy)?;
        let earlier = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok());
        self.switch_off_signing(earlier.unwrap_or(0), &mut own);

        // A file that treegate has put in the slot's `tmp` is at the worker's path for that.
        let moved = |(name, value): &(String, OsString)| {
            let inside = Path::new(value).strip_prefix(self.tmp());
            (name.clone(), inside.map_or(value.clone(), |rest| view.tmp.join(rest).into()))
        };
        let own =
            own.own().map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_owned()));
        let env = &own.chain(launch.env.iter().map(moved)).collect::<Vec<_>>();
        Ok(Launch { env, ..launch }.run_confined(allowance.fence, &policy, &view.tmp))
    }

    /// Whatever else is writable, a worker must not approve its own settings, define an agent or
    /// change git's settings. What is beneath `root` is the slot's.
    fn protect_settings(&self, root: &Path, policy: &mut Policy) -> Result<()> {
        let own = [Approval::folder()?, config::users_folder()?].map(|it| fs::canonical(&it));
        let is_open = |policy: &Policy, path: &Path| {
            !path.starts_with(root) && policy.is_written_through(path)
        };
        own.iter().filter(|it| is_open(policy, it)).for_each(|it| _ = fs::own_dir(it));
        for path in self.pool.site.repo.setting_files().iter().chain(&own) {
            if is_open(policy, path) {
                policy.set(path, Access::Read);
            }
        }
        Ok(())
    }
}
