//! Confinement: the backends that gates run under, and the fence round workers.

mod bubblewrap;
mod container;
mod environment;
mod fence;
mod hint;
mod job;
#[cfg(target_os = "linux")]
mod landlock;
mod overlay;
mod packages;
mod policy;
#[cfg(target_os = "linux")]
mod rename;
#[cfg(target_os = "linux")]
mod shield;
mod ssh;

use std::io;
use std::sync::{Arc, OnceLock};

use bubblewrap::Bubblewrap;
pub(crate) use container::remove_leftover_container;
pub(crate) use environment::Environment;
pub(crate) use fence::{Fence, Launch};
pub(crate) use hint::{Failed, hint};
pub use job::Job;
pub(crate) use overlay::Overlay;
pub(crate) use packages::Packages;
pub(crate) use policy::{Access, Policy};

use crate::config::{Backend, ContainerSettings};
use crate::error::{Error, Result};
use crate::process::Exit;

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

struct Unconfined;

impl Executor for Unconfined {
    fn name(&self) -> &str {
        "none"
    }

    fn execute(&self, job: &Job<'_>) -> io::Result<Exit> {
        job.run(job.argv())
    }
}

/// An executor, with what treegate knows about it.
#[derive(Clone)]
pub(crate) struct Sandbox {
    pub executor: Arc<dyn Executor>,
    /// It is `None` for an executor of the caller's.
    pub backend: Option<Backend>,
}

impl Sandbox {
    fn built_in(backend: Backend, executor: impl Executor + 'static) -> Self {
        Self { executor: Arc::new(executor), backend: Some(backend) }
    }

    pub fn name(&self) -> &str {
        self.executor.name()
    }

    pub fn is(&self, backend: Backend) -> bool {
        self.backend == Some(backend)
    }

    /// Whether it can show a folder at another path than its own.
    pub fn can_mount(&self) -> bool {
        self.is(Backend::Bubblewrap) || self.is(Backend::Container)
    }
}

/// Finds out, once, which backends work on this machine.
#[derive(Clone, Default)]
pub(crate) struct Backends {
    bubblewrap: OnceLock<Result<Bubblewrap, String>>,
}

impl Backends {
    pub fn sandbox(&self, backend: Backend, container: &ContainerSettings) -> Result<Sandbox> {
        self.probe(backend, container).map_err(|reason| Error::NoSandbox { reason, report: None })
    }

    /// The backend, or what it lacks.
    pub fn probe(
        &self,
        backend: Backend,
        container: &ContainerSettings,
    ) -> Result<Sandbox, String> {
        Ok(match backend {
            Backend::Auto => self.probe(Backend::Bubblewrap, container).or_else(|first| {
                self.probe(Backend::Landlock, container)
                    .map_err(|second| format!("{first}; {second}"))
            })?,
            Backend::Bubblewrap => Sandbox::built_in(backend, self.bubblewrap()?),
            #[cfg(target_os = "linux")]
            Backend::Landlock => Sandbox::built_in(backend, landlock::Landlock::probe()?),
            #[cfg(not(target_os = "linux"))]
            Backend::Landlock => return Err("Landlock exists only on Linux".to_owned()),
            Backend::Container => {
                Sandbox::built_in(backend, container::ContainerBackend::probe(container)?)
            }
            Backend::None => Sandbox::built_in(backend, Unconfined),
        })
    }

    /// `None` where bubblewrap does not work.
    pub fn fence(&self) -> Option<Fence> {
        self.bubblewrap().ok().map(Fence)
    }

    /// As [`fence`](Self::fence), for a worker that must be confined.
    pub fn confinement(&self) -> Result<Fence> {
        let refuse = |reason| {
            Error::refused(format!(
                "the worker cannot be confined, so nothing ran: {reason}. Confinement needs bubblewrap (`apt install bubblewrap`)"
            ))
        };
        self.bubblewrap().map(Fence).map_err(refuse)
    }

    /// Mounts an overlay in the new folder `scratch`. The error says why that does not work.
    pub fn try_overlay(&self, scratch: &std::path::Path) -> Result<(), String> {
        self.bubblewrap()?.try_overlay(scratch)
    }

    fn bubblewrap(&self) -> Result<Bubblewrap, String> {
        self.bubblewrap.get_or_init(Bubblewrap::probe).clone()
    }
}
