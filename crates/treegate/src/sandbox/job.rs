//! One gate command, as an executor receives it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::{Environment, Policy};
use crate::process::{Exit, Limits, Log, Streams, Supervised};

/// A gate's command with its folder and environment, for an [`Executor`](super::Executor) to run.
pub struct Job<'a> {
    pub(crate) argv: Vec<OsString>,
    pub(crate) worktree: &'a Path,
    pub(crate) dir: PathBuf,
    pub(crate) environment: Environment,
    pub(crate) network: bool,
    pub(crate) policy: Policy,
    /// The slot's own folder, which the gate cannot write to.
    pub(crate) slot: &'a Path,
    /// The gate's `TMPDIR`, at the path that the gate knows it by.
    pub(crate) tmp: &'a Path,
    pub(crate) log: &'a Log<'a>,
    /// Set by a backend that gives the gate its worktree as a mount of its own.
    pub(crate) mounted: &'a AtomicBool,
    pub(crate) limits: Limits<'a>,
}

impl<'a> Job<'a> {
    /// The program and its arguments.
    pub fn argv(&self) -> &[OsString] {
        &self.argv
    }

    /// The root of the checkout under test.
    pub fn worktree_path(&self) -> &Path {
        self.worktree
    }

    /// The folder to start in.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The whole environment that the command is to get.
    pub fn env(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.environment.all()
    }

    /// Whether the gate is allowed the host's network.
    pub fn network(&self) -> bool {
        self.network
    }

    /// Runs `argv` on this machine in the job's folder and environment. Its output is logged, the
    /// time-out and cancellation apply, and no process outlives it.
    pub fn run(&self, argv: &[OsString]) -> io::Result<Exit> {
        self.prepare(argv)?.run()
    }

    /// Adds to the gate's output, for an executor that runs the command elsewhere.
    pub fn write_output(&self, bytes: &[u8]) -> io::Result<()> {
        self.log.append(bytes)
    }

    pub(super) fn prepare(&self, argv: &[OsString]) -> io::Result<Supervised<'a>> {
        let mut supervised = Supervised::new(argv, Streams::Log(self.log), self.limits)?;
        supervised.command.current_dir(&self.dir).env_clear().envs(self.env());
        Ok(supervised)
    }
}
