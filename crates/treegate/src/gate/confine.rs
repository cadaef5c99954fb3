//! What one gate may see, and what it finds in its environment.

use std::io;
use std::sync::atomic::AtomicBool;

use super::Judge;
use crate::config::Gate;
use crate::fs;
use crate::pool::Lease;
use crate::process::{Exit, Log};
use crate::sandbox::{Access, Environment, Job, Policy};

impl Judge<'_> {
    pub(super) fn confined(
        &self,
        gate: &Gate,
        lease: &Lease,
        mut environment: Environment,
        log: &Log<'_>,
        mounted: &AtomicBool,
    ) -> io::Result<Exit> {
        let (checkout, tmp, cache) = (&self.site.repo.work_tree, lease.tmp(), lease.cache());
        let dir = lease
            .path()
            .join(&gate.dir)
            .canonicalize()
            .ok()
            .filter(|dir| dir.starts_with(lease.path()));
        let dir = dir.ok_or_else(|| {
            io::Error::other(format!("there is no folder {}", gate.dir.display()))
        })?;
        environment.prefer_slot(checkout, lease.path());
        let policy = self.policy(gate, lease, &environment)?;

        environment.set("PWD", &dir);
        environment.set("TMPDIR", &tmp);
        environment.set("XDG_CACHE_HOME", &cache);
        environment.set("npm_config_cache", cache.join("npm"));
        if self.site.repo.common_dir.join("lfs").exists() {
            // Even `git status` makes Git LFS write to its store, which is read-only here.
            environment.set("GIT_CONFIG_COUNT", "1");
            environment.set("GIT_CONFIG_KEY_0", "lfs.storage");
            environment.set("GIT_CONFIG_VALUE_0", tmp.join("lfs"));
        }
        if !gate.network && self.executor.name() != "none" {
            // So that they say at once what they lack, instead of waiting for a network.
            for name in ["CARGO_NET_OFFLINE", "UV_OFFLINE"] {
                environment.set(name, "true");
            }
        }
        gate.env.iter().for_each(|(name, value)| environment.set(name, value));
        self.executor.execute(&Job {
            argv: gate.run.argv(),
            worktree: lease.path(),
            dir,
            environment,
            network: gate.network,
            policy,
            slot: lease.dir(),
            tmp: &tmp,
            log,
            mounted,
            limits: lease.limits(Some(gate.timeout), self.preparation.cancel),
        })
    }

    fn policy(&self, gate: &Gate, lease: &Lease, environment: &Environment) -> io::Result<Policy> {
        let (repo, mut policy) = (&self.site.repo, Policy::default());
        policy.hide_credentials();
        let others = repo.worktrees().into_iter().map(|worktree| worktree.root);
        for root in others
            .filter(|root| !root.starts_with(&self.pool.root))
            .chain([repo.work_tree.clone(), self.pool.root.clone()])
        {
            policy.set(&root, Access::Hidden);
        }
        // A container has the image's tools, not this machine's.
        if self.executor.name() != "container" {
            policy.reveal_tools(environment);
        }
        let configured = |path| fs::resolve(path, &repo.work_tree);
        let readable = self.config.sandbox.readable.iter().map(|path| configured(path));
        for path in readable
            .chain(repo.alternates())
            .chain([repo.common_dir.clone(), lease.dir().join("modules")])
        {
            policy.set(&path, Access::Read);
        }
        for path in gate.writable.iter().map(|path| configured(path)) {
            if !path.exists() {
                std::fs::create_dir_all(&path)?;
            }
            policy.set(&path, Access::Write);
        }
        for path in [lease.path(), &lease.tmp(), &lease.cache()] {
            policy.set(path, Access::Write);
        }
        Ok(policy)
    }
}
