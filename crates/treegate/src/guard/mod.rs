//! What judges a change, and the tree that has its code with those things as they were.
//!
//! This only makes trees. `gate/guard` runs the gates on them.

mod doctests;
mod edits;
mod manifests;
mod moves;
mod names;
mod recipes;
mod renames;
mod roles;
mod rust;
mod scripts;
mod splice;
mod tampering;
#[cfg(test)]
mod tests;
mod words;

use serde::{Deserialize, Serialize};

pub(crate) use edits::{Edits, Variant};
pub(crate) use roles::Role;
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
    /// The holds of the guard's that the user has released.
    released: Vec<String>,
}

impl Guard {
    /// `reviewed` are the reasons of all the holds that the user has released.
    pub fn new(paths: &Patterns, reviewed: &[String]) -> Self {
        let released = reviewed.iter().filter(|it| reason_in(it).is_some()).cloned().collect();
        Self { paths: paths.clone(), released }
    }

    /// Whether the user has seen a hold for this `reason` that names the `gate`, and has released it.
    pub fn has_released(&self, reason: &str, gate: &str) -> bool {
        let mention = format!("\ngate `{gate}`");
        self.released.iter().any(|it| reason_in(it) == Some(reason) && it.contains(&mention))
    }
}

/// Which of the guard's reasons the `text` of a hold has, if it is the guard's.
pub(crate) fn reason_in(text: &str) -> Option<&'static str> {
    [OWN_EDITS, OTHER_TESTS].into_iter().find(|it| text.lines().next() == Some(it))
}
