//! Confinement: the backends that gates run under, and the fence round workers.

mod bubblewrap;
mod container;
mod environment;
mod fence;
mod hint;
mod job;
#[cfg(target_os = "linux")]
mod landlock;
mod policy;
mod ssh;

use std::io;
use std::sync::{Arc, OnceLock};

use bubblewrap::Bubblewrap;
pub(crate) use container::remove_leftover_container;
pub(crate) use environment::Environment;
pub(crate) use fence::{Fence, Launch};
pub(crate) use hint::hint;
pub use job::Job;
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

/// Finds out, once, which backends work on this machine.
#[derive(Default)]
pub(crate) struct Backends {
    bubblewrap: OnceLock<Result<Bubblewrap, String>>,
}

impl Backends {
    pub fn executor(
        &self,
        backend: Backend,
        container: &ContainerSettings,
    ) -> Result<Arc<dyn Executor>> {
        self.probe(backend, container).map_err(|reason| Error::NoSandbox { reason, report: None })
    }

    /// The backend, or what it lacks.
    pub fn probe(
        &self,
        backend: Backend,
        container: &ContainerSettings,
    ) -> Result<Arc<dyn Executor>, String> {
        Ok(match backend {
            Backend::Auto => self.probe(Backend::Bubblewrap, container).or_else(|first| {
                self.probe(Backend::Landlock, container)
                    .map_err(|second| format!("{first}; {second}"))
            })?,
            Backend::Bubblewrap => Arc::new(self.bubblewrap()?),
            #[cfg(target_os = "linux")]
            Backend::Landlock => Arc::new(landlock::Landlock::probe()?),
            #[cfg(not(target_os = "linux"))]
            Backend::Landlock => return Err("Landlock exists only on Linux".to_owned()),
            Backend::Container => Arc::new(container::ContainerBackend::probe(container)?),
            Backend::None => Arc::new(Unconfined),
        })
    }

    /// `None` where bubblewrap does not work.
    pub fn fence(&self) -> Option<Fence> {
        self.bubblewrap().ok().map(Fence)
    }

    fn bubblewrap(&self) -> Result<Bubblewrap, String> {
        self.bubblewrap.get_or_init(Bubblewrap::probe).clone()
    }
}
