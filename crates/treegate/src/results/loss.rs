//! Whether the same tests ran after a change as before it.
//!
//! The counts decide, so a test that is renamed or moved is no loss. The names say which tests it is about.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Ended, Results, last_part};

/// What one gate has done on one tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Observed {
    pub has_passed: bool,
    pub results: Option<Results>,
    /// The excerpt of its output, if it has failed.
    pub output: String,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Loss {
    /// There are no results, they break off, or there are only printed ones where the runner used to write a file.
    Missing,
    /// Tests fail, and the gate passes all the same.
    Ignored {
        names: Vec<String>,
    },
    Gone {
        names: Vec<String>,
    },
    Skipped {
        before: u64,
        after: u64,
        names: Vec<String>,
    },
    Fewer {
        before: u64,
        after: u64,
        names: Vec<String>,
    },
}

impl Observed {
    /// What is lost `after` a change. The gate is one that starts a runner whose results can be read.
    pub fn loss(&self, after: &Self) -> Option<Loss> {
        let none = Results::default();
        let old = self.results.as_ref().unwrap_or(&none);
        let is_whole = |new: &&Results| {
            (new.is_on_file || !old.is_on_file)
                && (!new.is_cut_short || old.is_cut_short && self.has_passed)
        };
        let Some(new) = after.results.as_ref().filter(is_whole) else {
            let is_expected = old.counts.total() > 0 || !self.has_passed;
            return is_expected.then_some(Loss::Missing);
        };
        // A gate may put up with some failures, as when it has a runner try again.
        let tolerated = if self.has_passed { old.counts.failed } else { 0 };
        if after.has_passed && new.counts.failed > tolerated {
            return Some(Loss::Ignored { names: new.names(Ended::Failed).cloned().collect() });
        }

        let more = |one: &Results, other: &Results, name: &str, ended| {
            one.count_of(name).of(ended) > other.count_of(name).of(ended)
        };
        let skipped = new.names(Ended::Skipped).filter(|it| more(new, old, it, Ended::Skipped));
        let skipped: Vec<_> = skipped.cloned().collect();
        let ran_before =
            |name: &String| old.has(name, Ended::Passed) || old.has(name, Ended::Failed);
        // A run that fails may not come as far as all the tests that are skipped.
        let is_comparable =
            self.results.is_some() && self.has_passed || !self.has_passed && !new.is_cargos;
        if skipped.iter().any(ran_before)
            || is_comparable && new.counts.skipped > old.counts.skipped
        {
            let [before, after] = [old, new].map(|it| it.counts.skipped);
            return Some(Loss::Skipped { before, after, names: skipped });
        }

        let before = old.counts.passed.saturating_add(old.counts.failed - tolerated);
        let after = new.counts.passed;
        (after < before).then(|| Loss::Fewer { before, after, names: old.not_in(new) })
    }

    /// For a run with the same tests, apart from those `renamed`. In Rust, a change's new examples in
    /// documentation run too, and could make up the count. But no other test's name depends on the code.
    pub fn loss_by_name(&self, after: &Self, renamed: &[String]) -> Option<Loss> {
        let (old, new) = self.results.as_ref().zip(after.results.as_ref())?;
        let mut names = old.not_in(new);
        names.retain(|name| {
            !name.contains(".rs::") && !renamed.iter().any(|it| it == last_part(name))
        });
        let is_known = old.is_cargos && new.has_all_names();
        (is_known && !names.is_empty()).then_some(Loss::Gone { names })
    }

    /// Whether every test of these results is still there `after`, under its name. That holds for each
    /// of several changes if it holds for all of them together, which is not so with counts.
    pub fn is_kept_in(&self, after: &Self, may_have_new_tests: bool) -> bool {
        let has_each =
            |old: &Results, new: &Results| match old.has_all_names() && new.has_all_names() {
                true => old.names.iter().all(|(name, it)| new.count_of(name).total() >= it.total()),
                false => !may_have_new_tests,
            };
        let both = self.results.as_ref().zip(after.results.as_ref());
        self.loss(after).is_none() && both.is_none_or(|(old, new)| has_each(old, new))
    }
}

impl Loss {
    pub fn names(&self) -> &[String] {
        match self {
            Self::Missing => &[],
            Self::Ignored { names }
            | Self::Gone { names }
            | Self::Skipped { names, .. }
            | Self::Fewer { names, .. } => names,
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("the results of its tests are missing"),
            Self::Gone { .. } => f.write_str("these tests no longer run"),
            Self::Ignored { .. } => f.write_str("it passes although tests fail"),
            Self::Skipped { before, after, .. } => {
                write!(f, "more tests are skipped ({after}, and {before} before)")
            }
            Self::Fewer { before, after, .. } => {
                write!(f, "fewer tests pass ({after}, and {before} ran before)")
            }
        }
    }
}
