//! Workers and `setup`: free to do anything, except write where the policy says not to.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::Policy;
use super::bubblewrap::{Bubblewrap, mount_options};
use crate::process::{Exit, Limits, Streams, Supervised};

#[derive(Clone)]
pub(crate) struct Fence(pub(super) Bubblewrap);

/// A command that gets the user's environment and network.
pub(crate) struct Launch<'a> {
    pub argv: &'a [OsString],
    pub dir: &'a Path,
    pub env: &'a [(String, OsString)],
    pub streams: Streams<'a>,
    pub limits: Limits<'a>,
}

impl Launch<'_> {
    pub fn run(&self) -> io::Result<Exit> {
        self.run_line(self.argv, self.dir)
    }

    /// `tmp` is a folder that `policy` leaves writable.
    pub fn run_fenced(&self, fence: &Fence, policy: &Policy, tmp: &Path) -> io::Result<Exit> {
        // No namespace but mounts: terminals, signals and an agent's own sandbox work as outside.
        let ssh = super::ssh::config_mounts(tmp);
        let root = ["--dev-bind", "/", "/"].map(OsString::from);
        let mounts = || [&root[..], &mount_options(policy), &ssh].concat();
        // Bubblewrap itself starts outside the slot, so that it loads nothing from there.
        fence.0.start(mounts, (self.dir, self.argv), (tmp, tmp), |line| {
            self.run_line(line, "/".as_ref())
        })
    }

    fn run_line(&self, line: &[OsString], dir: &Path) -> io::Result<Exit> {
        let mut supervised = Supervised::new(line, self.streams, self.limits)?;
        supervised.command.current_dir(dir).env("PWD", self.dir);
        supervised.command.env_remove("TREEGATE_FEEDBACK").envs(self.env.iter().cloned());
        supervised.run()
    }
}
