//! Running one gate's command, and turning what it did into a report.

use std::ffi::OsString;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::Judge;
use crate::config::Gate;
use crate::error::{Result, listed};
use crate::fs;
use crate::ids::StepId;
use crate::path::RepoPath;
use crate::plan::GatePlan;
use crate::pool::{Lease, Preparation};
use crate::process::{Exit, Log};
use crate::report::{GateReport, GateStatus};
use crate::sandbox::{self, Environment};
use crate::snapshot::Writer;

const EDITS_NEVER_LAND: &str =
    "a gate's edits never land, so the step itself must format files and update lock files";

impl Judge<'_> {
    /// Fills in `blank`, which is the gate's report before it has run.
    pub(super) fn run_gate(
        &self,
        gate: &Gate,
        plan: &GatePlan,
        lease: &mut Lease,
        blank: GateReport,
    ) -> Result<GateReport> {
        let Preparation { logs, events, cancel, .. } = self.preparation;
        fs::own_dir(logs)?;
        let name = format!("{}-{}.log", fs::list(logs).len() + 1, StepId::new(&blank.name));
        let log = Log::create(&logs.join(name), events)?;
        let mut environment = Environment::allowed(&self.config.sandbox.pass_env, gate.network);
        let own = plan.variables_for(gate).map(|(name, it)| (name.clone(), OsString::from(it)));
        own.chain(lease.variables()?).for_each(|(name, value)| environment.set(name, value));

        let (started, mounted) = (Instant::now(), AtomicBool::new(false));
        lease.mirror.expose();
        let exit = self.confined(gate, lease, environment, &log, &mounted);
        let duration_ms = started.elapsed().as_millis() as u64;
        cancel.check()?;
        let writer = if mounted.into_inner() { Writer::Mounted } else { Writer::Anyone };
        // A gate that removes its own slot has altered it too.
        let altered = lease.mirror.altered(writer).unwrap_or_else(|_| vec![RepoPath::new(".")]);
        let (status, reason) = verdict(gate, exit, &altered);
        if !altered.is_empty() {
            // After a mere warning, the next gates must judge the candidate and not these edits.
            lease.restore(cancel)?;
            let note = format!("\ntreegate: the gate {}\n", reason.as_deref().unwrap_or_default());
            log.append(note.as_bytes()).ok();
        }
        let output = log.excerpt()?;
        let hint = if altered.is_empty() {
            reason.as_ref().and_then(|_| sandbox::hint(&output, self.executor.name(), gate.network))
        } else {
            Some(EDITS_NEVER_LAND.to_owned())
        };
        let log = Some(log.path().to_string_lossy().into_owned());
        Ok(GateReport { status, output, reason, hint, log, duration_ms, ..blank })
    }
}

/// The gate's status, and the reason if it has failed.
fn verdict(
    gate: &Gate,
    exit: std::io::Result<Exit>,
    altered: &[RepoPath],
) -> (GateStatus, Option<String>) {
    let failed = |reason| (GateStatus::Failed, Some(reason));
    match exit {
        Ok(Exit::Code(0)) if altered.is_empty() => (GateStatus::Passed, None),
        Ok(Exit::Code(0)) => {
            let paths: Vec<_> = altered.iter().map(RepoPath::to_path_buf).collect();
            failed(format!("changed files that it was to judge{}", listed(&paths)))
        }
        Ok(Exit::TimedOut) => {
            let timeout = humantime::format_duration(gate.timeout);
            (GateStatus::TimedOut, Some(format!("timed out after {timeout}")))
        }
        Ok(exit) => failed(exit.to_string()),
        Err(error) => failed(format!("could not run: {error}")),
    }
}
