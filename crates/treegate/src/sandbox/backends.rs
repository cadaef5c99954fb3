//! Finding the backends that work on this machine. None is handed out before it has passed its probe.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::backend::Sandbox;
use super::bubblewrap::Bubblewrap;
use super::container::Container;
use super::probe::{self, Probe};
use super::seatbelt::Seatbelt;
use crate::config::{Backend, ContainerSettings};
use crate::error::{Error, Result};

/// Those that `auto` tries, in order.
const AUTOMATIC: &[Backend] = match cfg!(target_os = "macos") {
    true => &[Backend::Seatbelt],
    false => &[Backend::Bubblewrap, Backend::Landlock],
};

/// Each is looked for once.
#[derive(Clone, Default)]
pub(crate) struct Backends {
    bubblewrap: OnceLock<Result<Sandbox, String>>,
    seatbelt: OnceLock<Result<Sandbox, String>>,
}

impl Backends {
    pub fn sandbox(&self, backend: Backend, container: &ContainerSettings) -> Result<Sandbox> {
        self.usable(backend, container).map_err(|reason| Error::NoSandbox { reason, report: None })
    }

    /// Probes each backend that is installed again, whatever is remembered of it.
    pub fn probe_all(container: &ContainerSettings) -> Vec<Probe> {
        let all = [Backend::Bubblewrap, Backend::Landlock, Backend::Seatbelt, Backend::Container];
        all.iter().filter_map(|it| probe::afresh(&find(*it, container).ok()?).0).collect()
    }

    /// What fences and confines workers, or why nothing can.
    pub fn fence(&self) -> Result<Sandbox, String> {
        let fence = |backend| self.usable(backend, &Default::default());
        fence(Backend::Bubblewrap).or_else(|of_bubblewrap| {
            fence(Backend::Seatbelt)
                .map_err(|it| if cfg!(target_os = "macos") { it } else { of_bubblewrap })
        })
    }

    /// As [`fence`](Self::fence), for a worker that must be confined.
    pub fn confinement(&self) -> Result<Sandbox> {
        self.fence().map_err(|reason| {
            Error::refused(format!(
                "the worker cannot be confined, so nothing ran. That needs bubblewrap (`apt install bubblewrap`), or Seatbelt on macOS, and here {reason}"
            ))
        })
    }

    /// Mounts an overlay in the new folder `scratch`. The error says why that does not work.
    pub fn try_overlay(&self, scratch: &Path) -> Result<(), String> {
        match self.fence()? {
            Sandbox::Bubblewrap(bubblewrap) if !crate::fs::PORTABLE => {
                bubblewrap.try_overlay(scratch)
            }
            _ => Err("overlays exist only on Linux".into()),
        }
    }

    /// The backend, or why it cannot be used.
    pub fn usable(
        &self,
        backend: Backend,
        container: &ContainerSettings,
    ) -> Result<Sandbox, String> {
        let prove = || find(backend, container).and_then(|it| probe::require(&it).map(|()| it));
        match backend {
            Backend::Auto => {
                let mut reasons = Vec::new();
                let usable = |it: &Backend| {
                    self.usable(*it, container).map_err(|why| reasons.push(why)).ok()
                };
                AUTOMATIC.iter().find_map(usable).ok_or_else(|| reasons.join("; "))
            }
            Backend::Bubblewrap => self.bubblewrap.get_or_init(prove).clone(),
            Backend::Seatbelt => self.seatbelt.get_or_init(prove).clone(),
            Backend::Landlock | Backend::Container => prove(),
            Backend::None => find(backend, container),
        }
    }
}

fn find(backend: Backend, container: &ContainerSettings) -> Result<Sandbox, String> {
    match backend {
        Backend::Bubblewrap => Bubblewrap::find().map(Sandbox::Bubblewrap),
        Backend::Seatbelt => Seatbelt::find().map(Sandbox::Seatbelt),
        #[cfg(target_os = "linux")]
        Backend::Landlock => super::landlock::find().map(|()| Sandbox::Landlock),
        #[cfg(not(target_os = "linux"))]
        Backend::Landlock => Err("Landlock exists only on Linux".to_owned()),
        Backend::Container => Container::find(container).map(|it| Sandbox::Container(Arc::new(it))),
        Backend::None => Ok(Sandbox::None),
        Backend::Auto => Err("`auto` is no backend of its own".to_owned()),
    }
}
