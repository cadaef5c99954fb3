//! Workers and `setup`. Inside the fence they are free to do anything, except write where the policy
//! says not to. A confined worker can do only what its policy allows.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::Policy;
use super::bubblewrap::{Bubblewrap, isolated, mount_options, run_with_overlays};
use super::seatbelt::Seatbelt;
use crate::config::Secrets;
use crate::process::{Exit, Limits, Streams, Supervised, Target};

/// The backend that fences and confines workers.
#[derive(Clone)]
pub(crate) enum Fence {
    Bubblewrap(Bubblewrap),
    Seatbelt(Seatbelt),
}

impl Fence {
    /// Whether it can show a folder at another path than its own.
    pub fn can_mount(&self) -> bool {
        matches!(self, Self::Bubblewrap(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Bubblewrap(_) => "bubblewrap",
            Self::Seatbelt(_) => "seatbelt",
        }
    }
}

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
        let bubblewrap = match fence {
            Fence::Bubblewrap(it) => it,
            Fence::Seatbelt(it) => return self.run_line(&it.fenced(policy, self.argv)?, self.dir),
        };
        // No namespace but mounts: terminals, signals and an agent's own sandbox work as outside.
        let ssh = super::ssh::config_mounts(tmp);
        let root = ["--dev-bind", "/", "/"].map(OsString::from);
        let mounts = || [&root[..], &mount_options(policy), &ssh].concat();
        // Bubblewrap itself starts outside the slot, so that it loads nothing from there.
        bubblewrap.start(mounts, (self.dir, self.argv), (tmp, tmp), |line| {
            run_with_overlays(self.prepare(line, "/".as_ref())?, policy)
        })
    }

    /// Runs it with nothing but what `policy` allows, and with the network. `tmp` is its `TMPDIR`.
    pub fn run_confined(&self, fence: &Fence, policy: &Policy, tmp: &Path) -> io::Result<Exit> {
        let bubblewrap = match fence {
            Fence::Bubblewrap(it) => it,
            Fence::Seatbelt(it) => {
                return self.run_line(&it.confined(policy, true, self.argv)?, self.dir);
            }
        };
        // It keeps its session, so that the terminal works. The shield keeps it from typing there.
        bubblewrap.start(
            || isolated(policy),
            (self.dir, self.argv),
            (&policy.real_path(tmp), tmp),
            |line| {
                let mut supervised = self.prepare(line, "/".as_ref())?;
                supervised.target = Target::Namespace;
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
