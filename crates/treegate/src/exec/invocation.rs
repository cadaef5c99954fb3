//! One start of one command.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use super::environment::Environment;
use super::mounts::Mounts;
use super::view::View;
use crate::net::Gateway;
use crate::process::{Limits, Streams, Supervised};

pub(crate) struct Invocation<'a> {
    pub argv: Vec<OsString>,
    /// The folder to start in, at the path that the command knows it by.
    pub dir: PathBuf,
    pub view: &'a View,
    pub isolation: Isolation,
    pub mounts: Mounts,
    /// All of it: the command inherits nothing.
    pub environment: Environment,
    pub network: Network,
    pub streams: Streams<'a>,
    pub limits: Limits<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// It has the user's rights, except that it cannot write where its mounts say not to.
    Fenced,
    /// It can do only what its mounts allow. A worker keeps the user's terminal, and a gate has none.
    Confined { keeps_terminal: bool },
    /// It is confined as a gate is, and knows itself as the user `nobody`.
    Service,
}

impl Isolation {
    /// Whether it is confined, and has the user's terminal.
    pub fn keeps_terminal(self) -> bool {
        self == Self::Confined { keeps_terminal: true }
    }
}

pub(crate) enum Network {
    /// It has at most a loopback of its own.
    None,
    /// The gateway's ports are its only way out.
    Through(Gateway),
    /// It has the network that a container's engine gives by default, with a loopback of its own.
    OfEngine,
    /// It has this machine's.
    Host,
}

impl Network {
    pub fn is_host(&self) -> bool {
        matches!(self, Self::Host)
    }

    pub fn gateway(&self) -> Option<&Gateway> {
        match self {
            Self::Through(gateway) => Some(gateway),
            Self::None | Self::OfEngine | Self::Host => None,
        }
    }
}

impl<'a> Invocation<'a> {
    /// A process for `line`, which is the command itself or a sandbox's program round it.
    pub fn process(&self, line: &[OsString]) -> io::Result<Supervised<'a>> {
        let mut process = Supervised::new(line, self.streams, self.limits)?;
        process.command.current_dir(&self.dir).env_clear().envs(self.environment.all());
        Ok(process)
    }
}
