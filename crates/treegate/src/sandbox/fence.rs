//! Workers and `setup`. Inside the fence they are free to do anything, except write where the policy
//! says not to. A confined worker can do only what its policy allows.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::Policy;
use super::bubblewrap::{Bubblewrap, isolated, mount_options, run_with_overlays};
use crate::config::Secrets;
use crate::process::{Exit, Limits, Streams, Supervised};

#[derive(Clone)]
pub(crate) struct Fence(pub(super) Bubblewrap);

/// A command that gets the user's environment and network.
pub(crate) struct Launch<'a> {
    pub argv: &'a [OsString],
    pub dir: &'a Path,
    pub env: &'a [(String, OsString)],
    /// The variables of these are taken out of its environment.
    pub secrets: &'a Secrets,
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

    /// Runs it with nothing but what `policy` allows, and with the network. `tmp` is its `TMPDIR`.
    pub fn run_confined(&self, fence: &Fence, policy: &Policy, tmp: &Path) -> io::Result<Exit> {
        // It keeps its session, so that the terminal works. The shield keeps it from typing there.
        fence.0.start(
            || isolated(policy),
            (self.dir, self.argv),
            (&policy.real_path(tmp), tmp),
            |line| {
                let mut supervised = self.prepare(line, "/".as_ref())?;
                #[cfg(target_os = "linux")]
                super::shield::apply(&mut supervised.command)?;
                run_with_overlays(supervised, policy)
            },
        )
    }

    fn run_line(&self, line: &[OsString], dir: &Path) -> io::Result<Exit> {
        self.prepare(line, dir)?.run()
    }

    fn prepare(&self, line: &[OsString], dir: &Path) -> io::Result<Supervised<'_>> {
        let mut supervised = Supervised::new(line, self.streams, self.limits)?;
        supervised.command.current_dir(dir).env("PWD", self.dir);
        supervised.command.env_remove("TREEGATE_FEEDBACK").envs(self.env.iter().cloned());
        self.secrets.variables.iter().for_each(|name| _ = supervised.command.env_remove(name));
        Ok(supervised)
    }
}
