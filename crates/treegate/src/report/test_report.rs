//! What a report says of the tests that gates have run.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::results::Results;

/// A list in a report has no more names than this.
const MAX_NAMES: usize = 1000;

/// The tests that one gate has run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TestReport {
    /// How many have passed.
    pub passed: u64,
    /// How many have failed.
    pub failed: u64,
    /// How many were skipped, or were expected to fail.
    pub skipped: u64,
    /// The names of up to 1,000 that did not run before the change, if that is known.
    pub added: Vec<String>,
    /// The names of up to 1,000 that ran only before it. A renamed test is in both lists.
    pub gone: Vec<String>,
    /// All that was read. It is not stored.
    #[serde(skip)]
    pub(crate) results: Option<Arc<Results>>,
}

/// How the tests that a change adds do on the code from before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NewTests {
    /// Those that fail there, or cannot be built or loaded.
    pub fail_without_change: Vec<String>,
    /// Those that pass there too.
    pub pass_without_change: Vec<String>,
}

impl TestReport {
    pub(crate) fn of(results: Results) -> Self {
        Self {
            passed: results.counts.passed,
            failed: results.counts.failed,
            skipped: results.counts.skipped,
            added: Vec::new(),
            gone: Vec::new(),
            results: Some(results.into()),
        }
    }

    /// Fills in the names that differ between the results from `before` the change and `after` it.
    pub(crate) fn compare(&mut self, before: &Results, after: &Results) {
        self.added = after.not_in(before);
        self.gone = before.not_in(after);
        self.added.truncate(MAX_NAMES);
        self.gone.truncate(MAX_NAMES);
    }
}
