//! The user's approval of settings that reach outside the sandbox.
//!
//! An approval is a file in the user's data folder, named by the repository and the exact
//! settings, so neither a clone nor an edit inherits it.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use super::{Backend, Config, Server};
use crate::error::{Error, Result};
use crate::fs;
use crate::ids::key_of;

pub(crate) struct Approval {
    /// The settings, as the user is shown them.
    pub content: String,
    file: PathBuf,
}

impl Approval {
    /// What in `config` needs approval, if anything.
    pub fn needed(config: &Config, repository: &Path) -> Result<Option<Self>> {
        let worktrees = &config.worktrees;
        let sandbox = config.own_sandbox.as_ref().unwrap_or(&config.sandbox);
        let mut lines = Vec::new();
        let mut show = |wanted: bool, key: &str, value: serde_json::Value| {
            lines.extend(wanted.then(|| format!("  {key} = {value}")));
        };
        use serde_json::json;
        let paths = |paths: &[PathBuf]| {
            json!(paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>())
        };
        show(config.notify.is_some(), "notify", json!(config.notify));
        for (name, agent) in &config.agents {
            let is_set = |it: &serde_json::Value| ![json!(null), json!([]), json!({})].contains(it);
            for (key, value) in json!(agent).as_object().into_iter().flatten() {
                show(is_set(value), &format!("agents.{}.{key}", json!(name)), value.clone());
            }
        }
        show(worktrees.setup.is_some(), "worktrees.setup", json!(worktrees.setup));
        show(sandbox.backend == Backend::None, "sandbox.backend", json!(sandbox.backend));
        show(!sandbox.readable.is_empty(), "sandbox.readable", paths(&sandbox.readable));
        show(!sandbox.pass_env.is_empty(), "sandbox.pass_env", json!(sandbox.pass_env));
        show(
            !sandbox.worker_writable.is_empty(),
            "sandbox.worker_writable",
            paths(&sandbox.worker_writable),
        );
        show(
            !sandbox.worker_readable.is_empty(),
            "sandbox.worker_readable",
            paths(&sandbox.worker_readable),
        );
        show(!sandbox.hosts.is_empty(), "sandbox.hosts", json!(sandbox.hosts));
        show(!sandbox.host_ports.is_empty(), "sandbox.host_ports", json!(sandbox.host_ports));
        if let Some(remote) = &config.remote {
            // These say where the code and the token go.
            let keys = [
                "endpoint",
                "instance",
                "token_env",
                "token_header",
                "ca_cert",
                "client_cert",
                "client_key",
            ];
            for (key, value) in keys.map(|key| (key, json!(remote)[key].take())) {
                show(!value.is_null() && value != "", &format!("remote.{key}"), value);
            }
        }
        let container = &sandbox.container;
        show(!container.args.is_empty(), "sandbox.container.args", json!(container.args));
        show(!container.args.is_empty(), "sandbox.container.image", json!(container.image));
        // Whatever is loosened, the commands that enjoy it are part of what is approved.
        let all_loose = sandbox.backend == Backend::None
            || !(sandbox.readable.is_empty()
                && sandbox.pass_env.is_empty()
                && sandbox.host_ports.is_empty()
                && container.args.is_empty());
        for service in &config.services {
            let key = |key| format!("service.{}.{key}", json!(service.name));
            match service.server() {
                Some(Server::Image(image)) => {
                    show(true, &key("image"), json!(image));
                    show(!service.env.is_empty(), &key("env"), json!(service.env));
                }
                Some(Server::Command(run)) => show(all_loose, &key("run"), json!(run)),
                Some(Server::Installed(_)) | None => {}
            }
            show(all_loose && service.ready().is_some(), &key("ready"), json!(service.ready()));
        }
        // These reach the registries.
        for generated in &config.generated {
            let key = |key| format!("generated.{}.{key}", json!(generated.paths));
            show(true, &key("run"), json!(generated.run));
            show(
                generated.dir != Path::new(""),
                &key("dir"),
                json!(generated.dir.to_string_lossy()),
            );
        }
        // `needs` can take a gate to the cluster, with all that it is given.
        let all = config.gates();
        let has_secrets = all.iter().any(|it| !(it.pass_env.is_empty() && it.send.is_empty()));
        if has_secrets && all.iter().any(|it| it.remote) {
            for gate in &all {
                show(gate.remote, &format!("gate.{}.remote", json!(gate.name)), json!(true));
                show(
                    !gate.needs.is_empty(),
                    &format!("gate.{}.needs", json!(gate.name)),
                    json!(gate.needs),
                );
            }
        }
        let gates = all.into_iter().map(|gate| ("gate", gate));
        for (table, gate) in gates.chain(config.fixers().map(|it| ("fixer", it.as_gate()))) {
            let key = |key| format!("{table}.{}.{key}", json!(gate.name));
            // It starts an agent with the user's login, and at their cost.
            show(gate.is_review(), &key("prompt"), json!(gate.prompt));
            show(gate.agent.is_some(), &key("agent"), json!(gate.agent));
            let gets_more =
                !(gate.writable.is_empty() && gate.pass_env.is_empty() && gate.send.is_empty());
            let loose = all_loose && !gate.is_review() || gate.network.is_on() || gets_more;
            show(loose, &key("run"), json!(gate.run));
            show(loose && !gate.env.is_empty(), &key("env"), json!(gate.env));
            show(
                loose && gate.dir != Path::new(""),
                &key("dir"),
                json!(gate.dir.to_string_lossy()),
            );
            show(gate.network.is_on(), &key("network"), json!(gate.network));
            show(!gate.writable.is_empty(), &key("writable"), paths(&gate.writable));
            show(!gate.pass_env.is_empty(), &key("pass_env"), json!(gate.pass_env));
            show(!gate.send.is_empty(), &key("send"), json!(gate.send));
        }
        if lines.is_empty() {
            return Ok(None);
        }
        let content = lines.join("\n");
        let file = Self::folder()?
            .join(key_of(&(repository.as_os_str().as_encoded_bytes(), content.as_bytes())));
        Ok(Some(Self { content, file }))
    }

    pub fn folder() -> Result<PathBuf> {
        let folders = etcetera::choose_base_strategy()
            .map_err(|_| Error::refused("there is no home folder; set HOME"))?;
        Ok(folders.data_dir().join("treegate/trust"))
    }

    pub fn is_given(&self) -> bool {
        std::env::var_os("TREEGATE_TRUST").is_some_and(|value| value == "1") || self.file.exists()
    }

    pub fn give(&self) -> Result<()> {
        fs::own_dir(&Self::folder()?)?;
        fs::replace(&self.file, self.content.as_bytes())
    }
}
