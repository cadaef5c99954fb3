//! Remembering passes. A pass is remembered only when its whole plan has passed, and only for that
//! plan, tree and base: another gate may have judged the files that this one wrote, and any script
//! may have looked at the base.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::Judge;
use crate::config::Gate;
use crate::error::Result;
use crate::history::History;
use crate::ids::key_of;
use crate::plan::GatePlan;
use crate::pool::Preparation;
use crate::report::{GateReport, GateStatus};
use crate::sandbox::Environment;

/// The plans that have passed during one run, by their keys. Members of a batch with equal plans
/// share a gate run through it, and going round again with the same tree repeats no gate.
#[derive(Default)]
pub(crate) struct Passes {
    passed: Verdicts,
    /// The verdicts that the worker has asked for, failures too. Each serves once more.
    early: Verdicts,
}

type Verdicts = Mutex<HashMap<String, Vec<GateReport>>>;

impl Passes {
    pub(super) fn get(&self, key: &str) -> Option<Vec<GateReport>> {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner).get(key).cloned()
    }

    pub(super) fn insert(&self, key: String, reports: Vec<GateReport>) {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner).insert(key, reports);
    }

    pub(super) fn take_early(&self, key: &str) -> Option<Vec<GateReport>> {
        self.early.lock().unwrap_or_else(PoisonError::into_inner).remove(key)
    }

    pub(super) fn insert_early(&self, key: String, reports: Vec<GateReport>) {
        self.early.lock().unwrap_or_else(PoisonError::into_inner).insert(key, reports);
    }
}

/// The passes of one plan that are kept in the history.
pub(super) struct PlanCache<'a> {
    history: &'a History,
    /// For each gate, its key if it has `cache = true`.
    keys: Vec<Option<String>>,
}

impl<'a> Judge<'a> {
    /// A plan's key, joined with all else that bears on the verdict of one of its gates.
    pub(super) fn key_here(&self, gate: &Gate, plan_key: &str) -> Result<String> {
        let Preparation { settings, extras, .. } = self.preparation;
        let environment = Environment::allowed(&settings.passed_to(gate), gate.network);
        let place = match self.cluster.filter(|_| gate.remote) {
            Some(cluster) => key_of(&cluster.settings),
            None => self.sandbox()?.name().to_owned(),
        };
        Ok(key_of(&(plan_key, &gate.name, place, settings, environment, extras.fingerprint()?)))
    }
    pub(super) fn cache_for(&self, plan: &GatePlan, plan_key: &str) -> Result<PlanCache<'a>> {
        // The plan's key has the base's files, and a gate may have read its history too.
        let plan_key = &format!("{plan_key} {}", self.preparation.own.head);
        let key = |gate: &Gate| self.key_here(gate, plan_key);
        // A cluster has a cache of its own, which knows all that it was sent.
        let keys = plan.gates().iter().map(|it| {
            (it.cache && !it.remote && !self.pool.is_cold()).then(|| key(it)).transpose()
        });
        Ok(PlanCache { history: &self.site.history, keys: keys.collect::<Result<_>>()? })
    }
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
