//! A command with all that surrounds it, as one value. Gates, fixers, hooks, `setup` and workers are
//! each started as an [`Invocation`], and a sandbox gets nothing else.

mod allowance;
mod environment;
mod invocation;
mod mounts;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux mounts one"))]
mod overlay;
mod packages;
mod pnpm;
mod system;
mod tool_settings;
mod tools;
mod usual;
mod view;

pub(crate) use allowance::Allowance;
pub(crate) use environment::{Environment, PROXIES};
pub(crate) use invocation::{Invocation, Isolation, Network};
pub(crate) use mounts::{Access, Mounts, Source};
pub(crate) use overlay::{Overlay, mount_for};
pub(crate) use packages::{PackageFolders, Packages};
pub(crate) use tool_settings::ToolSettings;
pub(crate) use tools::Tools;
pub(crate) use view::View;
