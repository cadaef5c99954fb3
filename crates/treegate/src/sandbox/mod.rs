//! Confinement: the backends that gates run under, and the fence round workers.

mod backends;
mod bubblewrap;
mod container;
mod environment;
mod fence;
mod hint;
mod job;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux mounts one"))]
mod overlay;
mod packages;
mod policy;
mod probe;
#[cfg(target_os = "linux")]
mod rename;
mod seatbelt;
#[cfg(target_os = "linux")]
mod shield;
mod ssh;

use std::io;
use std::sync::Arc;

pub(crate) use backends::Backends;
use backends::Found;
pub(crate) use container::remove_leftover_container;
pub(crate) use environment::Environment;
pub(crate) use fence::{Fence, Launch};
pub(crate) use hint::{Failed, hint};
pub use job::Job;
pub(crate) use overlay::Overlay;
pub(crate) use packages::{PackageFolders, Packages};
pub(crate) use policy::{Access, Policy};
pub use probe::{Barrier, Probe};

use crate::config::Backend;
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

/// An executor, with what treegate knows about it.
#[derive(Clone)]
pub(crate) struct Sandbox {
    pub executor: Arc<dyn Executor>,
    /// It is `None` for an executor of the caller's.
    pub backend: Option<Backend>,
}

impl Sandbox {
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
