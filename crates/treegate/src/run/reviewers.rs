//! A run's gates that are agents, and what they have said so far.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::agent::Agent;
use crate::config::Gate;
use crate::report::GateReport;
use crate::sandbox::Sandbox;

pub(crate) struct Reviewers {
    pub(super) all: Vec<Reviewer>,
    verdicts: Mutex<HashMap<String, GateReport>>,
}

pub(super) struct Reviewer {
    pub gate: Gate,
    pub agent: Agent,
    /// It is `None` if the agent is only fenced.
    pub confinement: Option<Sandbox>,
}

impl Reviewers {
    pub(super) fn new(all: Vec<Reviewer>) -> Self {
        Self { all, verdicts: Mutex::default() }
    }

    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        self.all.iter().map(|it| &it.gate)
    }

    /// By the key of the question and the diff. Failures are there too, so that an author who changes nothing gets no second chance.
    pub(super) fn verdicts(&self) -> MutexGuard<'_, HashMap<String, GateReport>> {
        self.verdicts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
