//! What judges a change, and the tree that has its code with those things as they were.
//!
//! This only makes trees. `gate/guard` runs the gates on them.

mod doctests;
mod edits;
mod manifests;
mod moves;
mod names;
mod recipes;
mod rust;
mod scripts;
mod splice;
mod tampering;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use edits::{Edits, Role, Variant};
pub(crate) use scripts::Scripts;

use crate::config::Patterns;

/// The first lines of the reasons for which the guard holds a change.
pub(crate) const OWN_EDITS: &str = "it passes only with its own edits to the tests";
pub(crate) const OTHER_TESTS: &str = "the same tests did not run";

/// The guard's orders for one change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Guard {
    /// What judges a change, beside the usual files.
    pub paths: Patterns,
    /// Those of its reasons for which the user has released the change.
    released: Vec<String>,
}

impl Guard {
    /// `reviewed` are the reasons of all the holds that the user has released.
    pub fn new(paths: &Patterns, reviewed: &[String]) -> Self {
        let released = reviewed.iter().filter_map(|it| reason_in(it)).map(String::from).collect();
        Self { paths: paths.clone(), released }
    }

    pub fn holds_for(&self, reason: &str) -> bool {
        !self.released.iter().any(|it| it == reason)
    }
}

/// Which of the guard's reasons the `text` of a hold has, if it is the guard's.
pub(crate) fn reason_in(text: &str) -> Option<&'static str> {
    [OWN_EDITS, OTHER_TESTS].into_iter().find(|it| text.lines().next() == Some(it))
}
