//! The user's MCP servers for an agent, and what each would lack when the agent is confined.
//!
//! A server acts with the user's accounts, so its host and its variables are not given unasked.

use std::path::Path;

use serde_json::Value;

use super::Agent;
use super::settings::{MCP_TABLES, PROJECTS, texts};
use crate::config::SandboxSettings;
use crate::exec::{Access, Environment, Mounts, Tools};
use crate::fs;
use crate::net::{Destination, HostPattern};

/// The keys whose values are the names of variables.
const VARIABLE_KEYS: [&str; 3] = ["bearer_token_env_var", "env_key", "env_vars"];

/// Those of the user's, and those for the project at `root`, each with its name.
fn servers<'a>(settings: &'a [Value], root: &Path) -> Vec<(&'a String, &'a Value)> {
    let root = root.to_string_lossy();
    let scopes = settings.iter().flat_map(|it| [it, &it[PROJECTS][&*root]]);
    let tables = scopes.flat_map(|it| MCP_TABLES.map(|name| &it[name]));
    tables.filter_map(Value::as_object).flatten().collect()
}

fn program(server: &Value) -> &str {
    server["command"].as_str().unwrap_or_default().rsplit('/').next().unwrap_or_default()
}

/// The registries from which servers are fetched as they start.
pub(super) fn registries(settings: &[Value], root: &Path) -> Vec<HostPattern> {
    let addresses = servers(settings, root).into_iter().map(|(_, server)| match program(server) {
        "bunx" | "npx" | "pnpx" => "https://registry.npmjs.org",
        "pipx" | "uvx" => "https://pypi.org https://files.pythonhosted.org",
        _ => "",
    });
    addresses.flat_map(Destination::all_in).map(HostPattern::from).collect()
}

impl Agent {
    /// A sentence for each thing that one of its MCP servers lacks, with the setting that gives it.
    pub fn lacks(&self, root: &Path, sandbox: &SandboxSettings) -> Vec<String> {
        let allowance = self.allowance(root);
        let environment =
            Environment::allowed_to_worker(&[&allowance.variables[..], &sandbox.pass_env].concat());
        let mut mounts = Mounts::of_system();
        Tools::new(&mut mounts, &[root.to_owned()]).reveal_all(&environment);
        mounts.add(allowance.mounts);
        let given = sandbox
            .worker_readable
            .iter()
            .chain(&sandbox.worker_writable)
            .map(|it| fs::resolve(it, root));
        for path in given.chain(self.state_folders().unwrap_or_default()).chain([root.to_owned()]) {
            mounts.set(&path, Access::Read);
        }
        let is_reached = |destination: &Destination| {
            let port = HostPattern::from(destination.clone()).local_port();
            sandbox.hosts.iter().chain(&allowance.hosts).any(|it| it.matches(destination))
                || sandbox.host_ports.iter().any(|it| Some(it.get()) == port)
        };

        let settings = self.settings();
        let mut lacks = Vec::new();
        for (name, server) in servers(&settings, root) {
            let mut note =
                |what: String| lacks.push(format!("{}'s MCP server `{name}` {what}", self.name));
            if ["docker", "podman"].contains(&program(server)) {
                note("runs in a container, which a confined agent cannot start".into());
                continue;
            }
            for (key, text) in texts("", server) {
                for destination in Destination::all_in(text).iter().filter(|it| !is_reached(it)) {
                    let entry = HostPattern::from(destination.clone());
                    note(match entry.local_port() {
                        Some(port) => format!("needs `host_ports = [{port}]`"),
                        None => format!("needs `hosts = [\"{entry}\"]`"),
                    });
                }
                let path = Path::new(text);
                if path.is_absolute() && path.canonicalize().is_ok_and(|it| mounts.hides(&it)) {
                    note(format!("needs `worker_readable = [{text:?}]`"));
                }
                let named = text.split('$').skip(1).map(|it| it.trim_start_matches('{'));
                let named = named.filter_map(|it| {
                    it.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
                });
                for variable in named.chain(VARIABLE_KEYS.contains(&key).then_some(text)) {
                    if !variable.is_empty()
                        && std::env::var_os(variable).is_some()
                        && environment.get(variable).is_none()
                    {
                        note(format!("needs `pass_env = [\"{variable}\"]`"));
                    }
                }
            }
        }
        lacks.dedup();
        lacks
    }
}
