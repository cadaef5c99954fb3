//! One way to run an invocation.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::bubblewrap::Bubblewrap;
use super::container::Container;
use super::executor::{Executor, Job};
use super::seatbelt::Seatbelt;
use crate::config::Backend;
use crate::exec::{Invocation, Network};
use crate::net::{Gateway, Reach};
use crate::process::Exit;

#[derive(Clone)]
pub(crate) enum Sandbox {
    Bubblewrap(Bubblewrap),
    #[cfg(target_os = "linux")]
    Landlock,
    Seatbelt(Seatbelt),
    Container(Arc<Container>),
    /// It keeps a command from nothing.
    None,
    Callers(Arc<dyn Executor>),
}

impl Sandbox {
    pub fn run(&self, invocation: &Invocation<'_>) -> io::Result<Exit> {
        match self {
            Self::Bubblewrap(bubblewrap) => bubblewrap.run(invocation),
            #[cfg(target_os = "linux")]
            Self::Landlock => super::landlock::run(invocation),
            Self::Seatbelt(seatbelt) => seatbelt.run(invocation),
            Self::Container(container) => container.run(invocation),
            Self::None => invocation.process(&invocation.argv)?.run(),
            Self::Callers(executor) => executor.execute(&Job(invocation)),
        }
    }

    /// The network of a command that is to have this `reach`. A backend that knows of no gateway gives
    /// one that may use the proxy a wider network.
    pub fn network(&self, reach: Reach) -> io::Result<Network> {
        Ok(match self {
            _ if reach.is_empty() => Network::None,
            Self::Bubblewrap(_) => Network::Through(Gateway::for_own_loopback(reach)?),
            Self::Container(_) | Self::None | Self::Callers(_) if reach.hosts.is_none() => {
                Network::None
            }
            Self::Container(_) => Network::OfEngine,
            Self::None | Self::Callers(_) => Network::Host,
            _ => Network::Through(Gateway::for_shared_loopback(reach)?),
        })
    }

    /// It is `None` for an executor of the caller's.
    pub fn backend(&self) -> Option<Backend> {
        Some(match self {
            Self::Bubblewrap(_) => Backend::Bubblewrap,
            #[cfg(target_os = "linux")]
            Self::Landlock => Backend::Landlock,
            Self::Seatbelt(_) => Backend::Seatbelt,
            Self::Container(_) => Backend::Container,
            Self::None => Backend::None,
            Self::Callers(_) => return None,
        })
    }

    pub fn name(&self) -> String {
        match self {
            Self::Callers(executor) => executor.name().to_owned(),
            _ => self.backend().unwrap_or_default().to_string(),
        }
    }

    pub fn is(&self, backend: Backend) -> bool {
        self.backend() == Some(backend)
    }

    /// Whether it can show a folder at another path than its own.
    pub fn can_mount(&self) -> bool {
        matches!(self, Self::Bubblewrap(_) | Self::Container(_))
    }

    /// Whether it can fence a command, and confine one that keeps its terminal.
    pub(super) fn suits_workers(&self) -> bool {
        matches!(self, Self::Bubblewrap(_) | Self::Seatbelt(_))
    }

    /// It changes when the backend's program or settings do.
    pub(super) fn identity(&self) -> String {
        let of_program = |path: &Path| {
            let file = path.metadata().ok().map(|it| (it.len(), it.modified().ok()));
            format!("{path:?} {file:?}")
        };
        match self {
            Self::Bubblewrap(Bubblewrap(program)) | Self::Seatbelt(Seatbelt(program)) => {
                of_program(program)
            }
            Self::Container(container) => {
                let engine = which::which(container.engine.to_string()).unwrap_or_default();
                format!("{} {:?}", of_program(&engine), container.settings)
            }
            _ => String::new(),
        }
    }

    /// Whether the user has approved settings that may open it on purpose.
    pub(super) fn is_loosened(&self) -> bool {
        matches!(self, Self::Container(container) if !container.settings.args.is_empty())
    }
}
