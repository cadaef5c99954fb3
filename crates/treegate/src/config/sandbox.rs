//! The settings under `[sandbox]`.

use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ClusterKeys, Gate};
use crate::net::HostPattern;
use crate::report::words;

/// How gates and workers are confined.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxSettings {
    /// What confines them.
    pub backend: Backend,
    /// Paths that gates may read, beyond the project and its tools.
    pub readable: Vec<PathBuf>,
    /// Variables that gates and confined workers get from your environment, beyond the allow-list.
    pub pass_env: Vec<String>,
    /// Whether command workers are confined, as with `run --confine`.
    pub confine: bool,
    /// Paths outside its slot that a confined worker may write to.
    pub worker_writable: Vec<PathBuf>,
    /// Paths that a confined worker may read, beyond the project and its tools.
    pub worker_readable: Vec<PathBuf>,
    /// More hosts that a confined worker may reach, such as "docs.rs" or "*.example.com". "*" is any public host.
    #[schemars(with = "Vec<String>")]
    pub hosts: Vec<HostPattern>,
    /// The ports of your loopback that gates and confined workers find on theirs.
    pub host_ports: Vec<NonZeroU16>,
    pub container: ContainerSettings,
    #[serde(skip)]
    pub cluster_keys: ClusterKeys,
    /// The text of the user's commit hooks, while one of them runs. The programs that it names count as tools.
    #[serde(skip)]
    pub hook_scripts: Vec<String>,
}

/// The keys that the user's own file can have under `[sandbox]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UsersSandbox {
    readable: Vec<PathBuf>,
    pass_env: Vec<String>,
    worker_writable: Vec<PathBuf>,
    worker_readable: Vec<PathBuf>,
    hosts: Vec<HostPattern>,
    host_ports: Vec<NonZeroU16>,
}

impl SandboxSettings {
    pub(super) fn add(&mut self, users: UsersSandbox) {
        self.readable.extend(users.readable);
        self.pass_env.extend(users.pass_env);
        self.worker_writable.extend(users.worker_writable);
        self.worker_readable.extend(users.worker_readable);
        self.hosts.extend(users.hosts);
        self.host_ports.extend(users.host_ports);
    }

    /// The user's variables that `gate` gets on this machine, beyond the allow-list.
    pub fn passed_to(&self, gate: &Gate) -> Vec<String> {
        [&self.pass_env[..], &gate.pass_env].concat()
    }
}

words!(
    /// What confines the gates.
    #[derive(Default, JsonSchema)]
    Backend {
        /// Bubblewrap if it works, else Landlock, and on macOS Seatbelt; never nothing.
        #[default]
        Auto = "auto",
        /// Namespaces, through the `bwrap` program.
        Bubblewrap = "bubblewrap",
        /// Landlock with seccomp, which needs no install.
        Landlock = "landlock",
        /// Docker or Podman, with a configured image.
        Container = "container",
        /// Nothing.
        None = "none",
        /// The sandbox of macOS, through the `sandbox-exec` program.
        Seatbelt = "seatbelt",
    }
);

/// Settings of the `container` backend.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ContainerSettings {
    /// The image that gates run in. It must be present already.
    pub image: Option<String>,
    /// Which program to use. By default Podman if it is installed, else Docker.
    pub engine: Option<ContainerProgram>,
    /// The most memory that a gate gets, such as "4g". By default, treegate sets no limit.
    pub memory: Option<String>,
    /// How many processors a gate gets. By default, all.
    pub cpus: Option<f64>,
    /// The most processes that a gate can have. By default, treegate sets no limit.
    pub pids: Option<u32>,
    /// More arguments for the engine's `run` command.
    pub args: Vec<String>,
}

words!(
    #[derive(JsonSchema)]
    ContainerProgram {
        Podman = "podman",
        Docker = "docker",
    }
);
