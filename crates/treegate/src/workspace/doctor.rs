//! Whether treegate can work here, and how well.

use serde::Serialize;

use super::Workspace;
use crate::config::Backend;
use crate::error::Result;
use crate::report::words;
use crate::{fs, git};

/// What [`Workspace::doctor`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// One for each thing that was looked at.
    pub checks: Vec<Finding>,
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
    /// Tries git, the configuration and each sandbox for real, and measures the pool.
    pub fn doctor(&self) -> Result<Diagnosis> {
        let (engine, mut checks) = (&self.engine, Vec::new());
        let mut note = |name, if_not: Health, result: Result<String, String>| {
            let status = if result.is_ok() { Health::Ok } else { if_not };
            checks.push(Finding { name, status, detail: result.unwrap_or_else(|problem| problem) });
        };
        note("git", Health::Error, git::check_version().map_err(|error| error.to_string()));
        let head = engine.site.repo.head().map(|_| self.root().display().to_string());
        note("checkout", Health::Error, head.map_err(|error| error.to_string()));
        let gates = engine.approved_config().map(|config| match config.gates().len() {
            0 => "no gates; `treegate init` proposes some".to_owned(),
            _ => format!(
                "gates: {}",
                config.gates().into_iter().map(|gate| gate.name).collect::<Vec<_>>().join(", ")
            ),
        });
        note("config", Health::Error, gates.map_err(|error| error.to_string()));

        let config = engine.config().unwrap_or_default();
        let probe = |backend| engine.backends.probe(backend, &config.sandbox.container);
        note(
            "sandbox",
            Health::Error,
            probe(config.sandbox.backend).map(|it| format!("gates run under: {}", it.name())),
        );
        let without = |reason| {
            format!("{reason}; without it workers are not fenced and gates have no loopback")
        };
        note(
            "bubblewrap",
            Health::Warning,
            probe(Backend::Bubblewrap).map(|_| "works; workers are fenced".into()).map_err(without),
        );
        note("landlock", Health::Warning, probe(Backend::Landlock).map(|_| "works".into()));
        note("history", Health::Error, Ok(engine.site.history.path().display().to_string()));

        let pool = engine.pool(&config)?.usage();
        let pool_bytes = fs::disk_use(&pool.path);
        let (size, limit) = (bytesize::ByteSize(pool_bytes), config.pool.max_slots);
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
        Ok(Diagnosis { checks, pool_bytes })
    }
}
