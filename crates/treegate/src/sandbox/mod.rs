//! The backends that run an [`Invocation`](crate::exec::Invocation), and the probe that each must pass.

mod apparmor;
mod backend;
mod backends;
mod bubblewrap;
mod container;
mod executor;
mod hint;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod loopback;
mod missed;
#[cfg(target_os = "linux")]
mod namespace;
mod probe;
#[cfg(target_os = "linux")]
mod rename;
mod seatbelt;
mod server_container;
#[cfg(target_os = "linux")]
mod shield;
mod ssh;

pub(crate) use backend::Sandbox;
pub(crate) use backends::Backends;
pub(crate) use container::remove_leftover_container;
pub use executor::{Executor, Job};
pub(crate) use hint::{Failed, distrust_hint, hint};
pub(crate) use missed::{Given, Missed, complaints};
pub use probe::{Barrier, Probe};
pub(crate) use server_container::ServerContainer;
