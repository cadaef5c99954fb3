//! Finding the backends that work on this machine. None is handed out before it has passed its probe.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::bubblewrap::Bubblewrap;
use super::container::ContainerBackend;
use super::seatbelt::Seatbelt;
use super::{Executor, Fence, Job, Probe, Sandbox, probe};
use crate::config::{Backend, ContainerSettings};
use crate::error::{Error, Result};
use crate::process::Exit;

/// Those that `auto` tries, in order.
const AUTOMATIC: &[Backend] = match cfg!(target_os = "macos") {
    true => &[Backend::Seatbelt],
    false => &[Backend::Bubblewrap, Backend::Landlock],
};

/// A backend that is installed.
#[derive(Clone)]
pub(super) struct Found {
    pub backend: Backend,
    pub sandbox: Sandbox,
    pub fence: Option<Fence>,
    /// It changes when the backend's program or settings do.
    pub identity: String,
    /// True if the user has approved settings that may open it on purpose.
    pub is_loosened: bool,
}

/// Each is looked for once.
#[derive(Clone, Default)]
pub(crate) struct Backends {
    bubblewrap: OnceLock<Result<Found, String>>,
    seatbelt: OnceLock<Result<Found, String>>,
}

impl Backends {
    pub fn sandbox(&self, backend: Backend, container: &ContainerSettings) -> Result<Sandbox> {
        self.usable(backend, container).map_err(|reason| Error::NoSandbox { reason, report: None })
    }

    /// The backend, or why it cannot be used.
    pub fn usable(
        &self,
        backend: Backend,
        container: &ContainerSettings,
    ) -> Result<Sandbox, String> {
        self.proven(backend, container).map(|it| it.sandbox)
    }

    /// Probes each backend that is installed again, whatever is remembered of it.
    pub fn probe_all(container: &ContainerSettings) -> Vec<Probe> {
        let all = [Backend::Bubblewrap, Backend::Landlock, Backend::Seatbelt, Backend::Container];
        all.iter().filter_map(|it| probe::afresh(&find(*it, container).ok()?).0).collect()
    }

    /// What fences and confines workers, or why nothing can.
    pub fn fence(&self) -> Result<Fence, String> {
        let fence =
            |backend| self.proven(backend, &Default::default())?.fence.ok_or_else(String::new);
        fence(Backend::Bubblewrap).or_else(|of_bubblewrap| {
            fence(Backend::Seatbelt)
                .map_err(|it| if cfg!(target_os = "macos") { it } else { of_bubblewrap })
        })
    }

    /// As [`fence`](Self::fence), for a worker that must be confined.
    pub fn confinement(&self) -> Result<Fence> {
        self.fence().map_err(|reason| {
            Error::refused(format!(
                "the worker cannot be confined, so nothing ran: {reason}. Confinement needs bubblewrap (`apt install bubblewrap`), or Seatbelt on macOS"
            ))
        })
    }

    /// Mounts an overlay in the new folder `scratch`. The error says why that does not work.
    pub fn try_overlay(&self, scratch: &Path) -> Result<(), String> {
        match self.fence()? {
            Fence::Bubblewrap(bubblewrap) if !crate::fs::PORTABLE => {
                bubblewrap.try_overlay(scratch)
            }
            _ => Err("overlays exist only on Linux".into()),
        }
    }

    fn proven(&self, backend: Backend, container: &ContainerSettings) -> Result<Found, String> {
        let prove = || find(backend, container).and_then(|it| probe::require(&it).map(|()| it));
        match backend {
            Backend::Auto => {
                let mut reasons = Vec::new();
                let usable = |it: &Backend| {
                    self.proven(*it, container).map_err(|why| reasons.push(why)).ok()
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

fn find(backend: Backend, container: &ContainerSettings) -> Result<Found, String> {
    let of_program = |path: &Path| {
        let file = path.metadata().ok().map(|it| (it.len(), it.modified().ok()));
        format!("{path:?} {file:?}")
    };
    let (executor, fence, identity): (Arc<dyn Executor>, _, _) = match backend {
        Backend::Bubblewrap => {
            let it = Bubblewrap::find()?;
            (Arc::new(it.clone()), Some(Fence::Bubblewrap(it.clone())), of_program(&it.0))
        }
        Backend::Seatbelt => {
            let it = Seatbelt::find()?;
            (Arc::new(it.clone()), Some(Fence::Seatbelt(it.clone())), of_program(&it.0))
        }
        #[cfg(target_os = "linux")]
        Backend::Landlock => (Arc::new(super::landlock::Landlock::find()?), None, String::new()),
        #[cfg(not(target_os = "linux"))]
        Backend::Landlock => return Err("Landlock exists only on Linux".to_owned()),
        Backend::Container => {
            let it = ContainerBackend::find(container)?;
            let engine = which::which(it.engine.to_string()).unwrap_or_default();
            (Arc::new(it), None, format!("{} {container:?}", of_program(&engine)))
        }
        Backend::None => (Arc::new(Unconfined), None, String::new()),
        Backend::Auto => return Err("`auto` is no backend of its own".to_owned()),
    };
    let is_loosened = backend == Backend::Container && !container.args.is_empty();
    let sandbox = Sandbox { executor, backend: Some(backend) };
    Ok(Found { backend, sandbox, fence, identity, is_loosened })
}

struct Unconfined;

impl Executor for Unconfined {
    fn name(&self) -> &str {
        "none"
    }

    fn execute(&self, job: &Job<'_>) -> std::io::Result<Exit> {
        job.run(job.argv())
    }
}
