//! What can be chosen for a new run, beside its prompt.

use serde::{Deserialize, Serialize};
use treegate::Land;

/// Whatever is blank or `None` is left to `treegate do`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub agent: Option<String>,
    pub name: String,
    pub land: Option<Land>,
    /// It counts only for [`Land::Branch`] and [`Land::Pr`].
    pub branch: String,
    pub attempts: usize,
}

impl Default for Task {
    fn default() -> Self {
        Self { agent: None, name: String::new(), land: None, branch: String::new(), attempts: 1 }
    }
}

impl Task {
    pub fn has_names(&self) -> bool {
        !self.name.trim().is_empty() || self.branch_name().is_some()
    }

    /// Each is one word with its value, so that no value is taken for an option.
    pub fn options(&self) -> Vec<String> {
        let name = Some(self.name.trim()).filter(|it| !it.is_empty());
        let options = [
            self.agent.as_ref().map(|it| format!("--agent={it}")),
            name.map(|it| format!("--name={it}")),
            self.land.map(|it| format!("--land={it}")),
            self.branch_name().map(|it| format!("--branch={it}")),
            (self.attempts > 1).then(|| format!("--best-of={}", self.attempts)),
        ];
        options.into_iter().flatten().collect()
    }

    fn branch_name(&self) -> Option<&str> {
        Some(self.branch.trim())
            .filter(|it| !it.is_empty() && self.land.is_some_and(Land::is_on_branch))
    }
}
