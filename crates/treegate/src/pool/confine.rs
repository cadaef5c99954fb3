//! Running a step's code in a slot, inside a sandbox: a gate, a fixer, or `setup` on a candidate.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::view::View;
use super::{Lease, Preparation};
use crate::config::{Backend, Gate, Secrets};
use crate::error::{Context, Result};
use crate::fs;
use crate::process::{Exit, Limits, Log, Trace};
use crate::sandbox::{Access, Environment, Job, PackageFolders, Policy, Sandbox};
use crate::snapshot::Writer;

pub(crate) struct Confined<'a> {
    pub sandbox: &'a Sandbox,
    /// The command, with its limits and what it is allowed.
    pub gate: &'a Gate,
    /// What it is told of the run.
    pub variables: Vec<(String, OsString)>,
    /// Files to put in its `TMPDIR`, each with the variable that names it.
    pub files: &'a [(&'a str, &'a [u8])],
}

/// How a confined command went.
pub(crate) struct Ran {
    pub exit: io::Result<Exit>,
    pub writer: Writer,
    pub environment: Environment,
}

impl Lease {
    /// The slot must have been lent a repository.
    pub fn run_confined(
        &self,
        command: Confined<'_>,
        log: &Log<'_>,
        with: &Preparation<'_>,
    ) -> Ran {
        let of_setup = self.dependencies.as_ref().map(|it| it.packages());
        let kind = self.dependencies.as_ref().map(|it| it.record.packages).unwrap_or_default();
        let packages =
            PackageFolders { kind, own: &self.packages(), of_setup: of_setup.as_deref() };
        self.run_with(command, packages, None, log, with)
    }

    pub(super) fn run_with(
        &self,
        command: Confined<'_>,
        packages: PackageFolders<'_>,
        trace: Option<&Trace>,
        log: &Log<'_>,
        with: &Preparation<'_>,
    ) -> Ran {
        let Confined { sandbox, gate, .. } = command;
        let mut environment = Environment::allowed(&with.settings.passed_to(gate), gate.network);
        let mounted = AtomicBool::new(false);
        let mut run = || {
            let seen =
                if sandbox.can_mount() { &self.pool.site.repo.work_tree } else { self.path() };
            environment.prefer_slot(
                &self.pool.site.repo.work_tree,
                &|it| self.may_have_folder(it),
                seen,
            );
            let dir = self.path().join(&gate.dir).canonicalize().ok();
            let dir = match self.base {
                Some(_) => self.may_have_folder(&gate.dir).then(|| seen.join(&gate.dir)),
                None => dir.and_then(|dir| Some(seen.join(dir.strip_prefix(self.path()).ok()?))),
            };
            let missing = || io::Error::other(format!("there is no folder {}", gate.dir.display()));
            let dir = dir.ok_or_else(missing)?.components().collect::<PathBuf>();
            let (policy, view) = self
                .confine(&command, packages, &dir, &mut environment, with)
                .map_err(io::Error::other)?;
            sandbox.executor.execute(&Job {
                argv: gate.run.argv(),
                worktree: &view.root,
                dir,
                environment: environment.clone(),
                network: gate.network,
                policy,
                slot: self.dir(),
                tmp: &view.tmp,
                log,
                mounted: &mounted,
                limits: Limits { trace, ..self.limits(Some(gate.timeout), with.cancel) },
            })
        };
        let exit = run();
        let writer = if mounted.into_inner() { Writer::Mounted } else { Writer::Anyone };
        Ran { exit, writer, environment }
    }

    /// Works out what the command may see, and completes its `environment`.
    fn confine(
        &self,
        command: &Confined<'_>,
        packages: PackageFolders<'_>,
        dir: &Path,
        environment: &mut Environment,
        with: &Preparation<'_>,
    ) -> Result<(Policy, View)> {
        let Confined { sandbox, gate, .. } = *command;
        let tools = Some(&*environment).filter(|_| !sandbox.is(Backend::Container));
        let mut policy =
            self.policy(tools, &with.settings.readable, &gate.writable, &with.settings.secrets)?;
        let view = match sandbox.can_mount() {
            true => self.mounted_view(&mut policy, with.extras)?,
            false => self.plain_view(&mut policy)?,
        };
        self.provide_scratch(&view, &mut policy, environment);
        let own = command.variables.iter().cloned().chain(self.variables(&view.root)?);
        own.for_each(|(name, value)| environment.set(name, value));
        for (variable, content) in command.files {
            let name = format!(".{}", variable.to_lowercase());
            fs::replace(&self.tmp().join(&name), content)?;
            environment.set(variable, view.tmp.join(name));
        }
        environment.set("PWD", dir);
        if !sandbox.is(Backend::Container) {
            packages.provide(&mut policy, environment)?;
        }
        self.switch_off_signing(0, environment);
        // The coverage tool nyc would otherwise write in the home folder.
        environment.set("SPAWN_WRAP_SHIM_ROOT", &view.tmp);
        // Make would otherwise leave what a failed recipe has half written, and a retry take it for done.
        environment.set("GNUMAKEFLAGS", "--eval=.DELETE_ON_ERROR:");
        if !gate.network && !sandbox.is(Backend::None) {
            // So that they say at once what they lack, instead of waiting for a network.
            for name in ["CARGO_NET_OFFLINE", "UV_OFFLINE"] {
                environment.set(name, "true");
            }
        }
        gate.env.iter().for_each(|(name, value)| environment.set(name, value));
        Ok((policy, view))
    }

    /// Gives a command its `TMPDIR` and its cache folder.
    pub(super) fn provide_scratch(
        &self,
        view: &View,
        policy: &mut Policy,
        environment: &mut Environment,
    ) {
        if view.tmp != self.tmp() {
            policy.show(&self.tmp(), &view.tmp, Access::Write);
            self.show_part("cache", &view.cache, policy);
        }
        environment.set("TMPDIR", &view.tmp);
        environment.set("XDG_CACHE_HOME", &view.cache);
        environment.set("npm_config_cache", view.cache.join("npm"));
    }

    /// The key is hidden, and commits in a slot or a scratch repository have no need of it. The
    /// command has so many `earlier` settings in variables.
    pub(super) fn switch_off_signing(&self, earlier: usize, environment: &mut Environment) {
        for (number, key) in (earlier..).zip(self.pool.site.repo.signing_settings()) {
            environment.set("GIT_CONFIG_COUNT", (number + 1).to_string());
            environment.set(format!("GIT_CONFIG_KEY_{number}"), key);
            environment.set(format!("GIT_CONFIG_VALUE_{number}"), "false");
        }
    }

    /// The rules for everything but the slot. `tools` names this machine's programs, and is `None`
    /// for a container, which has its image's.
    pub(super) fn policy(
        &self,
        tools: Option<&Environment>,
        readable: &[PathBuf],
        writable: &[PathBuf],
        secrets: &Secrets,
    ) -> Result<Policy> {
        let (repo, pool, mut policy) = (&self.pool.site.repo, &self.pool.top, Policy::default());
        policy.hide_credentials();
        let others = repo.worktrees().into_iter().map(|worktree| worktree.root);
        for root in
            others.filter(|it| !it.starts_with(pool)).chain([repo.work_tree.clone(), pool.clone()])
        {
            policy.set(&root, Access::Hidden);
        }
        if let Some(environment) = tools {
            policy.reveal_neighbours(&repo.work_tree);
            policy.reveal_tools(environment);
        } else {
            let neighbours = crate::project::neighbours(&repo.work_tree);
            neighbours.iter().for_each(|folder| policy.set_unless_hidden(folder, Access::Read));
        }
        let configured = |path| fs::resolve(path, &repo.work_tree);
        let readable = readable.iter().map(|path| configured(path));
        readable.chain([repo.common_dir.clone()]).for_each(|path| policy.set(&path, Access::Read));
        for path in writable.iter().map(|path| configured(path)) {
            if !path.exists() {
                std::fs::create_dir_all(&path).at("create", &path)?;
            }
            policy.set(&path, Access::Write);
        }
        secrets.files.iter().for_each(|file| policy.set(&configured(file), Access::Hidden));
        Ok(policy)
    }
}
