//! Which tests a gate has run on each of the latest trees. The tip's are then known from its own landing.
//!
//! It is a cache in the state folder. Whatever is missing there, or cannot be read, costs a run of the gate.

use std::path::PathBuf;

use super::Judge;
use super::cache::key_here;
use crate::config::Gate;
use crate::error::Result;
use crate::fs;
use crate::ids::{TreeId, key_of};
use crate::plan::GatePlan;
use crate::report::{GateReport, GateStatus};
use crate::results::{Asking, Observed};

const FOLDER: &str = "tests-1";
const MAX_FILES: usize = 400;

/// That of one gate, as it is defined now and with all that it is given.
pub(super) struct Memory<'a> {
    judge: &'a Judge<'a>,
    key: String,
}

impl<'a> Memory<'a> {
    pub fn of(judge: &'a Judge<'a>, gate: &Gate, plan: &GatePlan) -> Result<Self> {
        let alone = plan.alone(gate).keeping_variables(|_| false);
        let key = key_of(&(alone.key(&[], &[]), plan.asking != Asking::Nothing));
        Ok(Self { judge, key: key_here(judge, gate, &key)? })
    }

    /// What the gate did when it last ran on `tree`.
    pub fn recall(&self, tree: &TreeId) -> Option<Observed> {
        self.seen_in_this_run(tree).or_else(|| fs::read_json(&self.file(tree.0.as_str())))
    }

    pub fn seen_in_this_run(&self, tree: &TreeId) -> Option<Observed> {
        self.judge.passes.observed(&self.file(tree.0.as_str()))
    }

    /// Whether the gate has had results on any tree.
    pub fn has_had_results(&self) -> bool {
        self.file("any").exists()
    }

    pub fn note(&self, tree: &TreeId, report: &GateReport) {
        let observed = observed_in(report);
        // The next try may have more time.
        if report.status != GateStatus::TimedOut {
            self.store(tree.0.as_str(), &observed);
        }
        if observed.results.as_ref().is_some_and(|it| it.counts.total() > 0) {
            self.store("any", &Observed::default());
        }
        self.judge.passes.insert_observed(self.file(tree.0.as_str()), observed);
    }

    /// For a gate that has not run, since nothing of its own differs between the trees.
    pub fn carry_over(&self, from: &TreeId, to: &TreeId) {
        // In a batch, it may have run there for another change.
        if self.recall(to).is_none()
            && let Some(observed) = self.recall(from)
        {
            self.store(to.0.as_str(), &observed);
        }
    }

    fn store(&self, name: &str, observed: &Observed) {
        let folder = self.judge.site.state.join(FOLDER);
        let _ = fs::own_dir(&folder).and_then(|()| fs::replace_json(&self.file(name), observed));
        let mut files = fs::list(&folder);
        if files.len() > MAX_FILES {
            files.sort_by_cached_key(|it| it.metadata().and_then(|it| it.modified()).ok());
            for file in &files[..MAX_FILES / 2] {
                let _ = fs::remove_file(file);
            }
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.judge.site.state.join(FOLDER).join(key_of(&(&self.key, name)))
    }
}

fn observed_in(report: &GateReport) -> Observed {
    let reason = report.reason.as_deref().unwrap_or_default();
    Observed {
        has_passed: !report.failed(),
        results: report.tests.as_ref().and_then(|it| it.results.as_deref().cloned()),
        output: if report.failed() {
            format!("it {reason}\n{}", report.output)
        } else {
            String::new()
        },
    }
}
