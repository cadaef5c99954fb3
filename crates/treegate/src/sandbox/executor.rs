//! A backend that the library's caller provides.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use crate::exec::Invocation;
use crate::process::{Exit, Streams};

/// Runs a gate's command under some confinement.
///
/// ```
/// use treegate::{Executor, Exit, Job};
///
/// struct Nice;
///
/// impl Executor for Nice {
///     fn name(&self) -> &str {
///         "nice"
///     }
///
///     fn execute(&self, job: &Job<'_>) -> std::io::Result<Exit> {
///         job.run(&[&["nice".into(), "--".into()], job.argv()].concat())
///     }
/// }
/// ```
pub trait Executor: Send + Sync {
    /// What reports call it.
    fn name(&self) -> &str;

    /// Runs the job to its end. An error fails the gate.
    fn execute(&self, job: &Job<'_>) -> io::Result<Exit>;
}

/// A gate's command with its folder and environment, for an [`Executor`] to run.
pub struct Job<'a>(pub(super) &'a Invocation<'a>);

impl Job<'_> {
    /// The program and its arguments.
    pub fn argv(&self) -> &[OsString] {
        &self.0.argv
    }

    /// The root of the checkout under test.
    pub fn worktree_path(&self) -> &Path {
        &self.0.view.root
    }

    /// The folder to start in.
    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// The whole environment that the command is to get.
    pub fn env(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.environment.all()
    }

    /// Whether the gate is allowed a network.
    pub fn network(&self) -> bool {
        self.0.network.is_host()
    }

    /// Runs `argv` on this machine in the job's folder and environment. Its output is logged, the
    /// time-out and cancellation apply, and no process outlives it.
    pub fn run(&self, argv: &[OsString]) -> io::Result<Exit> {
        self.0.process(argv)?.run()
    }

    /// Adds to the gate's output, for an executor that runs the command elsewhere.
    pub fn write_output(&self, bytes: &[u8]) -> io::Result<()> {
        match self.0.streams {
            Streams::Log(log) => log.append(bytes),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}
