//! Remembering passes. A pass is remembered only when its whole plan has passed, and only for that
//! plan, tree and base: another gate may have judged the files that this one wrote, and any script
//! may have looked at the base.

use super::Judge;
use crate::config::Gate;
use crate::error::Result;
use crate::exec::Environment;
use crate::history::History;
use crate::ids::key_of;
use crate::plan::GatePlan;
use crate::pool::Preparation;
use crate::report::{GateReport, GateStatus};

/// The passes of one plan that are kept in the history.
pub(super) struct PlanCache<'a> {
    history: &'a History,
    /// For each gate, its key if it has `cache = true`.
    keys: Vec<Option<String>>,
}

/// A plan's key, joined with all else that bears on the verdict of one of its gates.
pub(super) fn key_here(judge: &Judge<'_>, gate: &Gate, plan_key: &str) -> Result<String> {
    let Preparation { settings, services, extras, .. } = judge.preparation;
    let environment = Environment::allowed(&settings.passed_to(gate), gate.network.is_on());
    let place = match judge.cluster.filter(|_| gate.remote) {
        Some(cluster) => key_of(&cluster.settings),
        None => judge.sandbox()?.name(),
    };
    Ok(key_of(&(
        plan_key,
        &gate.name,
        place,
        settings,
        services,
        environment,
        extras.fingerprint()?,
    )))
}

pub(super) fn cache_for<'a>(
    judge: &Judge<'a>,
    plan: &GatePlan,
    plan_key: &str,
) -> Result<PlanCache<'a>> {
    // The plan's key has the base's files, and a gate may have read its history too.
    let plan_key = &format!("{plan_key} {}", judge.preparation.own.head);
    let key = |gate: &Gate| key_here(judge, gate, plan_key);
    // A cluster has a cache of its own, which knows all that it was sent.
    let keys = plan
        .gates()
        .iter()
        .map(|it| (it.cache && !it.remote && !judge.pool.is_cold()).then(|| key(it)).transpose());
    Ok(PlanCache { history: &judge.site.history, keys: keys.collect::<Result<_>>()? })
}

impl PlanCache<'_> {
    /// For each gate, the report of its remembered pass.
    pub fn passes(&self) -> Result<Vec<Option<GateReport>>> {
        let cached = |it| GateReport { status: GateStatus::Cached, duration_ms: 0, ..it };
        let find = |key: &Option<String>| match key {
            Some(key) => Ok(self.history.pass(key)?.map(cached)),
            None => Ok(None),
        };
        self.keys.iter().map(find).collect()
    }

    /// `reports` are those of the whole plan, which has passed.
    pub fn store(&self, reports: &[GateReport]) -> Result<()> {
        for (key, report) in self.keys.iter().zip(reports) {
            if let Some(key) = key.as_ref().filter(|_| report.status == GateStatus::Passed) {
                self.history.add_pass(key, report)?;
            }
        }
        Ok(())
    }
}
