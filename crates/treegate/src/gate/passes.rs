//! The verdicts that one run has reached so far.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::report::GateReport;
use crate::results::Observed;

/// The plans that have passed during one run, by their keys. Members of a batch with equal plans
/// share a gate run through it, and going round again with the same tree repeats no gate.
#[derive(Default)]
pub(crate) struct Passes {
    passed: Verdicts,
    /// The verdicts that the worker has asked for, failures too. Each serves once more.
    early: Verdicts,
    /// What each gate has done on each tree, by the file in which `memory` has that.
    observed: Mutex<HashMap<PathBuf, Observed>>,
}

type Verdicts = Mutex<HashMap<String, Vec<GateReport>>>;

impl Passes {
    pub(super) fn get(&self, key: &str) -> Option<Vec<GateReport>> {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner).get(key).cloned()
    }

    pub(super) fn insert(&self, key: String, reports: Vec<GateReport>) {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner).insert(key, reports);
    }

    pub(super) fn observed(&self, key: &Path) -> Option<Observed> {
        self.observed.lock().unwrap_or_else(PoisonError::into_inner).get(key).cloned()
    }

    pub(super) fn insert_observed(&self, key: PathBuf, observed: Observed) {
        self.observed.lock().unwrap_or_else(PoisonError::into_inner).insert(key, observed);
    }

    pub(super) fn take_early(&self, key: &str) -> Option<Vec<GateReport>> {
        self.early.lock().unwrap_or_else(PoisonError::into_inner).remove(key)
    }

    pub(super) fn insert_early(&self, key: String, reports: Vec<GateReport>) {
        self.early.lock().unwrap_or_else(PoisonError::into_inner).insert(key, reports);
    }
}
