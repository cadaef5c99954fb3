//! A slot that is ready for a worker or for a reviewer, and the rights with which a program starts there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::frozen::Frozen;
use super::slots::Base;
use crate::cancel::CancelToken;
use crate::config::Backend;
use crate::error::{Error, Result};
use crate::exec::Allowance;
use crate::fs::Dir;
use crate::pool::{Command, Grant, Lease, Ran, Rights, Services, invoke};
use crate::process::Streams;
use crate::sandbox::Sandbox;
use crate::worktree::python_variables;

#[derive(Clone, Copy)]
pub(super) struct Desk<'a> {
    pub run: &'a Frozen,
    pub lease: &'a Lease,
    pub base: &'a Base,
    /// It is `None` for a program that is only fenced.
    pub confinement: Option<&'a Sandbox>,
    pub deadline: Option<Instant>,
    /// What a confined program finds on its loopback.
    pub services: &'a Services,
}

/// What a command or an agent says about one start of its program.
pub(super) struct Launch<'a> {
    pub argv: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub own: Allowance,
    /// Once it has ended: the part of its output that may tell what it has missed.
    pub complaints: &'a dyn Fn() -> String,
    pub streams: Streams<'a>,
    pub timeout: Option<Duration>,
    pub cancel: &'a CancelToken,
}

impl Desk<'_> {
    /// Where the program starts, by the path that it knows.
    pub fn folder(&self) -> PathBuf {
        let subfolder = self.run.request.options.subfolder.clone().unwrap_or_default();
        self.lease.view().root.join(subfolder.as_path()).components().collect()
    }

    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|it| Instant::now() >= it)
    }

    /// The variables `of_step` take precedence over the program's own.
    pub fn start(&self, launch: Launch<'_>, of_step: Vec<(String, OsString)>) -> Result<Ran> {
        let Self { run, lease, base, .. } = *self;
        let Launch { argv, mut variables, own, streams, timeout, cancel, .. } = launch;
        let subfolder = run.request.options.subfolder.clone().unwrap_or_default();
        if !lease.may_have_folder(subfolder.as_path()) {
            Dir::open(lease.path())?.descend_creating(&subfolder)?;
        }
        if self.confinement.is_none() {
            variables.extend(self.variables_of_fence()?);
        }
        variables.extend(of_step);
        self.require_program(
            &argv.first().cloned().unwrap_or_default(),
            &variables,
            subfolder.as_path(),
        )?;

        let with = run.slots.preparation(base.own.clone(), &base.extras, run.events(), cancel);
        let (sandbox, rights) = match self.confinement {
            Some(sandbox) => (
                sandbox,
                Rights::Confined(Grant::for_worker(own, lease, &with).using(self.services).into()),
            ),
            None => (run.slots.fence(), Rights::Users(own.mounts)),
        };
        let command = Command {
            argv,
            dir: subfolder.as_path(),
            variables,
            rights,
            streams,
            timeout,
            trace: None,
        };
        Ok(invoke(lease, sandbox, command, &with))
    }

    fn variables_of_fence(&self) -> Result<Vec<(String, OsString)>> {
        let Self { run, lease, .. } = *self;
        let has_fence = !run.slots.fence().is(Backend::None);
        let guarded = if has_fence { lease.fence().guarded_branches()? } else { Vec::new() };
        let file = lease.dir().join("gitconfig");
        let mut variables = python_variables(&run.repo().work_tree, lease.path());
        variables.push(run.repo().settings_for_worker(lease.registration(), &guarded, &file)?);
        Ok(variables)
    }

    /// In a sandbox, a missing program would show only as a failure of that.
    fn require_program(
        &self,
        program: &OsString,
        variables: &[(String, OsString)],
        subfolder: &Path,
    ) -> Result<()> {
        let own_path =
            variables.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
        let dir = self.lease.view().root.join(subfolder);
        let is_found = which::which_in(program, own_path.or(std::env::var_os("PATH")), dir).is_ok();
        let may_be_in_slot =
            self.confinement.is_some() && program.as_encoded_bytes().contains(&b'/');
        if is_found || may_be_in_slot {
            return Ok(());
        }
        Err(Error::worker_failed(format!(
            "there is no program `{}` that can be run",
            program.display()
        )))
    }
}
