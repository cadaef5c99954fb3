//! Verdicts: running gates on a candidate, in a slot that no worker has written to.

mod confine;
mod select;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::snapshot::Writer;

pub(crate) use select::{for_each_item, select};

use crate::config::{Config, Gate};
use crate::error::{Error, Result, listed};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::ids::{CommitId, RunId, StepId, TreeId, key_of};
use crate::path::RepoPath;
use crate::pool::{Lease, Pool, Preparation, Role, SlotState};
use crate::process::{Exit, Log};
use crate::report::{GateReport, GateStatus};
use crate::sandbox::{self, Environment, Executor};
use crate::site::Site;

pub(crate) const ITEM: &str = "TREEGATE_ITEM";
const EDITS_NEVER_LAND: &str =
    "a gate's edits never land, so the step itself must format files and update lock files";

/// One change's gates, and what they need to know of it.
pub(crate) struct Case<'a> {
    pub gates: &'a [Gate],
    /// `None` runs every gate, whatever its `paths`.
    pub changed: Option<&'a [RepoPath]>,
    /// `TREEGATE_RUN` and the like.
    pub variables: &'a [(String, String)],
}

/// The cases that passed in one run, so that going round again with the same tree repeats no gate.
/// Only whole cases: a gate may judge files that the one before it wrote.
#[derive(Default)]
pub(crate) struct Passes(Mutex<HashMap<String, Vec<GateReport>>>);

/// Judges one tree. It leases a slot when the first gate needs one.
pub(crate) struct Judge<'a> {
    pub site: &'a Site,
    pub config: &'a Config,
    pub pool: &'a Pool,
    pub executor: &'a dyn Executor,
    pub passes: &'a Passes,
    pub run: &'a RunId,
    pub preparation: Preparation<'a>,
    pub on_lease: &'a dyn Fn(&Lease),
    pub tree: &'a TreeId,
    /// Makes the commit that the slot is to have as its HEAD.
    pub commit: &'a dyn Fn() -> Result<CommitId>,
    pub lease: Option<Lease>,
    /// The gates that passed in that slot, which several cases may share.
    pub passed: HashMap<String, GateReport>,
}

impl Judge<'_> {
    /// Runs the gates in order, up to the first failure that blocks. `events` hears of each.
    pub fn judge(&mut self, case: &Case<'_>, events: &dyn Emit) -> Result<Vec<GateReport>> {
        let (key, passes) =
            (key_of(&(self.tree, case.gates, case.changed, case.variables)), self.passes);
        let passes = || passes.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(reports) = passes().get(&key) {
            return Ok(reports.clone());
        }
        let mut reports: Vec<GateReport> = Vec::new();
        for gate in case.gates {
            let paths = gate.paths.matcher()?;
            let untouched = |changed: &[RepoPath]| {
                !gate.paths.is_empty() && !changed.iter().any(|path| paths.matches(path))
            };
            let report = if reports.iter().any(GateReport::blocks) {
                skipped(gate, "an earlier gate failed")
            } else if case.changed.is_some_and(untouched) {
                skipped(gate, "the change touches none of its paths")
            } else {
                self.verdict(gate, case, events)?
            };
            events.emit(EventKind::GateFinished { gate: report.clone() });
            reports.push(report);
        }
        if !reports.iter().any(GateReport::blocks) {
            passes().insert(key, reports.clone());
        }
        Ok(reports)
    }

    fn verdict(&mut self, gate: &Gate, case: &Case<'_>, events: &dyn Emit) -> Result<GateReport> {
        let environment = Environment::allowed(&self.config.sandbox.pass_env, gate.network);
        // A gate that asks which step it judges is another gate for each of them.
        let asked = case.variables.iter().filter(|(name, _)| gate.asks_for(name));
        let key = key_of(&(self.tree, gate, asked.collect::<Vec<_>>()));
        if let Some(report) = self.passed.get(&key) {
            return Ok(report.clone());
        }
        let surroundings = || {
            let extras = self.preparation.extras.fingerprint()?;
            Ok(key_of(&(&key, self.executor.name(), &self.config.sandbox, &environment, extras)))
        };
        let cache_key: Option<String> = gate.cache.then(surroundings).transpose()?;
        if let Some(report) =
            cache_key.as_ref().map(|key| self.site.history.pass(key)).transpose()?.flatten()
        {
            return Ok(GateReport { status: GateStatus::Cached, duration_ms: 0, ..report });
        }

        let mut lease = match self.lease.take().map_or_else(|| self.lease_slot(), Ok) {
            Ok(lease) => lease,
            // The candidate's own files can break `setup`, and a gate that could not run has failed.
            Err(Error::SetupFailed { reason, output, .. }) => {
                let reason = Some(format!("could not run, because setup {reason}"));
                return Ok(GateReport {
                    status: GateStatus::Failed,
                    reason,
                    output,
                    ..blank(gate)
                });
            }
            Err(error) => return Err(error),
        };
        events.emit(EventKind::GateStarted { name: gate.name.clone() });
        let report = self.execute(gate, &mut lease, environment, case)?;
        self.lease = Some(lease);
        if report.status == GateStatus::Passed {
            self.passed.insert(key, report.clone());
            cache_key.map(|key| self.site.history.add_pass(&key, &report)).transpose()?;
        }
        Ok(report)
    }

    fn lease_slot(&self) -> Result<Lease> {
        stage(self.preparation.events, Stage::Lease, || {
            let mut lease = self.pool.lease(Role::Gate, self.run)?;
            lease.prepare(&(self.commit)()?, &self.preparation)?;
            lease.enter(SlotState::InUse(self.run.clone()))?;
            (self.on_lease)(&lease);
            Ok(lease)
        })
    }

    fn execute(
        &self,
        gate: &Gate,
        lease: &mut Lease,
        mut environment: Environment,
        case: &Case<'_>,
    ) -> Result<GateReport> {
        let Preparation { logs, events, cancel, .. } = self.preparation;
        crate::fs::own_dir(logs)?;
        let number = crate::fs::list(logs).len() + 1;
        let log =
            Log::create(&logs.join(format!("{number}-{}.log", StepId::new(&gate.name))), events)?;
        // A gate that did not ask would judge one item, and its pass would count for all.
        let given = case.variables.iter().filter(|(name, _)| name != ITEM || gate.asks_for(ITEM));
        let own = given.map(|(name, value)| (name.clone(), OsString::from(value)));
        own.chain(lease.variables()?).for_each(|(name, value)| environment.set(name, value));

        let started = Instant::now();
        lease.mirror.expose();
        let mounted = AtomicBool::new(false);
        let exit = self.confined(gate, lease, environment, &log, &mounted);
        let duration_ms = started.elapsed().as_millis() as u64;
        cancel.check()?;
        let writer = if mounted.into_inner() { Writer::Mounted } else { Writer::Anyone };
        // A gate that removes its own slot has altered it too.
        let altered = lease.mirror.altered(writer).unwrap_or_else(|_| vec![RepoPath::new(".")]);
        let (status, reason) = match exit {
            Ok(Exit::Code(0)) if altered.is_empty() => (GateStatus::Passed, None),
            Ok(Exit::Code(0)) => {
                let paths: Vec<_> = altered.iter().map(RepoPath::to_path_buf).collect();
                (
                    GateStatus::Failed,
                    Some(format!("changed files that it was to judge{}", listed(&paths))),
                )
            }
            Ok(Exit::TimedOut) => (
                GateStatus::TimedOut,
                Some(format!("timed out after {}", humantime::format_duration(gate.timeout))),
            ),
            Ok(exit) => (GateStatus::Failed, Some(exit.to_string())),
            Err(error) => (GateStatus::Failed, Some(format!("could not run: {error}"))),
        };
        if !altered.is_empty() {
            // The gates after a mere warning must judge the candidate, not its edits.
            lease.restore(cancel)?;
            log.append(
                format!("\ntreegate: the gate {}\n", reason.as_deref().unwrap_or_default())
                    .as_bytes(),
            )
            .ok();
        }
        let output = log.excerpt()?;
        let hint = if altered.is_empty() {
            reason.as_ref().and_then(|_| sandbox::hint(&output, self.executor.name(), gate.network))
        } else {
            Some(EDITS_NEVER_LAND.to_owned())
        };
        let log = Some(log.path().to_string_lossy().into_owned());
        Ok(GateReport { status, output, reason, hint, log, duration_ms, ..blank(gate) })
    }
}

pub(crate) fn skipped(gate: &Gate, reason: &str) -> GateReport {
    GateReport { reason: Some(reason.to_owned()), ..blank(gate) }
}

fn blank(gate: &Gate) -> GateReport {
    GateReport {
        name: gate.name.clone(),
        status: GateStatus::Skipped,
        severity: gate.severity,
        output: String::new(),
        reason: None,
        hint: None,
        log: None,
        duration_ms: 0,
    }
}

/// The error for the first of `reports` that blocks.
pub(crate) fn failure(reports: &[GateReport]) -> Option<Error> {
    reports.iter().find(|report| report.blocks()).map(|report| Error::GateFailed {
        gate: report.name.clone(),
        output: report.output.clone(),
        reason: report.reason.clone().unwrap_or_default(),
        report: None,
    })
}
