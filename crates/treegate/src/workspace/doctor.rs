//! Whether treegate can work here, and how well.

use serde::Serialize;

use super::Workspace;
use crate::agent::Agent;
use crate::config::{Backend, Config};
use crate::error::{Result, listed};
use crate::git::Repo;
use crate::process::shell_quote;
use crate::remote::Cluster;
use crate::report::words;
use crate::run::restore_lost_records;
use crate::runtime::Runtime;
use crate::sandbox::{Backends, Probe, Sandbox};
use crate::{fs, git};

/// What [`Workspace::doctor`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// One for each thing that was looked at.
    pub checks: Vec<Finding>,
    /// What each backend that is installed was seen to stop.
    pub probes: Vec<Probe>,
    /// The disk space of the pool.
    pub pool_bytes: u64,
}

/// The state of one thing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was looked at.
    pub name: &'static str,
    /// How it is.
    pub status: Health,
    /// The particulars.
    pub detail: String,
}

words!(
    /// How one thing is.
    Health {
        /// Fine.
        Ok = "ok",
        /// Steps run, with something lacking.
        Warning = "warning",
        /// Steps cannot run.
        Error = "error",
    }
);

impl Workspace {
    /// Tries git, the configuration, each sandbox and any cluster for real, and measures the pool.
    pub fn doctor(&self) -> Result<Diagnosis> {
        let runtime = &self.runtime;
        let mut checks = Vec::new();
        let mut note = |name, if_not: Health, result: Result<String, String>| {
            let status = if result.is_ok() { Health::Ok } else { if_not };
            checks.push(Finding { name, status, detail: result.unwrap_or_else(|problem| problem) });
        };
        note("git", Health::Error, git::check_version().map_err(|error| error.to_string()));
        let head = runtime.site.repo.head().map(|_| self.root().display().to_string());
        note("checkout", Health::Error, head.map_err(|error| error.to_string()));
        let gates = runtime.approved_config().map(|config| match config.gates().len() {
            0 => "no gates; `treegate init` proposes some".to_owned(),
            _ => format!(
                "gates: {}",
                config.gates().into_iter().map(|gate| gate.name).collect::<Vec<_>>().join(", ")
            ),
        });
        note("config", Health::Error, gates.map_err(|error| error.to_string()));

        // A cluster that is not approved must not be sent the token.
        let approved = runtime.approved_config().ok();
        let is_used = approved.iter().flat_map(|it| it.gates()).any(|gate| gate.remote);
        if let Some(settings) = approved.as_ref().and_then(|it| it.cluster()) {
            let found = Cluster::new(settings, self.root()).and_then(|cluster| cluster.check());
            note(
                "remote",
                if is_used { Health::Error } else { Health::Warning },
                found.map_err(|it| it.to_string()),
            );
        } else if is_used {
            note(
                "remote",
                Health::Error,
                Err("a gate is remote, and no cluster is named; set `endpoint` under [remote]"
                    .into()),
            );
        }

        let config = runtime.config().unwrap_or_default();
        // A container's `args` must not be used before they are approved.
        let mut container = config.sandbox.container.clone();
        container.args.retain(|_| approved.is_some());
        let probes = Backends::probe_all(&container);
        let probe = |backend| runtime.backends.usable(backend, &container);
        note(
            "sandbox",
            Health::Error,
            probe(config.sandbox.backend).map(|it| format!("gates run under: {}", it.name())),
        );
        if let Ok(sandbox) = probe(config.sandbox.backend) {
            note("gate paths", Health::Warning, gate_paths(&sandbox));
        }
        let (name, without) = match cfg!(target_os = "macos") {
            true => ("seatbelt", "workers are not fenced"),
            false => ("bubblewrap", "workers are not fenced and gates have no loopback"),
        };
        match runtime.backends.fence() {
            Ok(fence) => note(
                if fence.is(Backend::Seatbelt) { "seatbelt" } else { "bubblewrap" },
                Health::Warning,
                Ok("works; workers are fenced".into()),
            ),
            Err(reason) => note(name, Health::Warning, Err(format!("{without}, because {reason}"))),
        }
        if cfg!(target_os = "linux") {
            note("landlock", Health::Warning, probe(Backend::Landlock).map(|_| "works".into()));
        }
        let layers = match (config.pool.layered, probe(config.sandbox.backend)) {
            (false, _) => Err("`layered` is off under [pool]".to_owned()),
            (_, Ok(it)) if !it.is(Backend::Bubblewrap) => {
                Err(format!("gates run under {}", it.name()))
            }
            _ => runtime.pool(&config)?.try_layers(&runtime.backends),
        };
        let slots = layers
            .map(|()| "layered for gates and confined workers, and plain for other workers".into());
        let if_plain =
            if config.pool.layered && !fs::PORTABLE { Health::Warning } else { Health::Ok };
        note("slots", if_plain, slots.map_err(|reason| format!("plain, because {reason}")));
        let agents = Agent::available(&config).map(|names| match names.is_empty() {
            true => "none is installed, so `treegate do` has nobody to ask".to_owned(),
            false => names.join(", "),
        });
        note("agents", Health::Warning, agents.map_err(|error| error.to_string()));
        if let Some(lacks) =
            approved.as_ref().map(|it| mcp_lacks(it, self.root())).filter(|it| !it.is_empty())
        {
            let lines = lacks.join("\n  ");
            note(
                "mcp servers",
                Health::Warning,
                Err(format!(
                    "a confined agent cannot use all of yours. These settings go under [sandbox]:\n  {lines}"
                )),
            );
        }
        note("history", Health::Warning, history(runtime));

        note("objects", Health::Warning, objects(&runtime.site.repo));
        note("refs", Health::Warning, refs(&runtime.site.repo));

        let pool = runtime.pool(&config)?.usage();
        let pool_bytes = fs::disk_use(&pool.path);
        let size = bytesize::ByteSize(pool_bytes);
        let limit = config.pool.max_slots;
        note(
            "pool",
            Health::Error,
            Ok(format!(
                "{} of at most {limit} slots, {size}, in {}",
                pool.slots,
                pool.path.display()
            )),
        );
        if pool.kept > 0 {
            note(
                "kept work",
                Health::Warning,
                Err(format!(
                    "work that no ref could hold is in {}",
                    pool.path.join("kept").display()
                )),
            );
        }
        Ok(Diagnosis { checks, probes, pool_bytes })
    }
}

fn mcp_lacks(config: &Config, root: &std::path::Path) -> Vec<String> {
    let names = Agent::available(config).unwrap_or_default();
    let agents = names.iter().filter_map(|name| Agent::choose(config, Some(name)).ok());
    agents.flat_map(|agent| agent.lacks(root, &config.sandbox)).collect()
}

fn gate_paths(sandbox: &Sandbox) -> Result<String, String> {
    match sandbox.can_mount() {
        true => Ok("gates see the candidate at the checkout's own path".to_owned()),
        false => Err(format!(
            "under {}, gates see the candidate at a slot's path, not at the checkout's. A dependency such \
             as ../lib does not resolve, and an environment that points at the checkout cannot be used. \
             Bubblewrap or a container mends both",
            sandbox.name()
        )),
    }
}

fn history(runtime: &Runtime) -> Result<String, String> {
    let history = &runtime.site.history;
    history
        .verify()
        .and_then(|()| restore_lost_records(runtime))
        .map_err(|error| error.to_string())?;
    match &history.damaged()[..] {
        [] => Ok(history.path().display().to_string()),
        damaged => Err(format!(
            "a damaged history was set aside, and a new one begun{}\n\
             Its runs can be shown, diffed and applied from their refs, but their outcomes are not known. \
             `sqlite3 FILE .recover` may get more from it; remove it when you no longer need it.",
            listed(damaged)
        )),
    }
}

fn objects(repo: &Repo) -> Result<String, String> {
    let empty = repo.empty_objects();
    let folders: Vec<_> = repo.object_folders().iter().map(|it| quoted(it)).collect();
    if empty.is_empty() {
        return Ok("none is an empty file".to_owned());
    }
    Err(format!(
        "a crash left these objects as empty files{}\n\
         They hold nothing, and git does not write them again while they are there. To remove them:\n  \
         find {} -path '*/objects/??/*' -type f -empty -delete\n\
         `git fsck` then shows whether a commit of yours needed one; `git hash-object -w FILE` stores a file again.",
        listed(&empty),
        folders.join(" ")
    ))
}

fn refs(repo: &Repo) -> Result<String, String> {
    let broken = repo.broken_refs().map_err(|error| error.to_string())?;
    let delete = |name| match repo.unreadable_ref_file(name) {
        Some(file) => format!("\n  rm {}", quoted(&file)),
        None => {
            format!("\n  {} update-ref -d {}", repo.git_line_for(name), shell_quote(name.as_str()))
        }
    };
    let cures: String = broken.iter().map(delete).collect();
    match cures.is_empty() {
        true => Ok("all of treegate's can be read".to_owned()),
        false => Err(format!(
            "a crash broke some of treegate's refs, so their runs cannot be applied. To remove them:{cures}"
        )),
    }
}

fn quoted(path: &std::path::Path) -> String {
    shell_quote(&path.to_string_lossy())
}
