//! Whether a change has only moved Rust's tests about. Such tests cannot be built in their old place.

use std::collections::BTreeSet;

/// What the changed files of Rust have on one side of the change.
#[derive(Default)]
pub(super) struct Inventory {
    /// The name of each test function, and its tokens without that name.
    pub tests: Vec<(String, String)>,
    /// The tokens of the other items that serve the tests.
    pub helpers: Vec<String>,
    /// The name of every item that is no test and no method, as often as it is defined or given by `as`.
    pub definitions: Vec<String>,
}

impl Inventory {
    pub fn include(&mut self, other: Self) {
        self.tests.extend(other.tests);
        self.helpers.extend(other.helpers);
        self.definitions.extend(other.definitions);
    }

    /// The old names of the renamed tests, if every test and helper is still there word for word. It is
    /// also `None` if something that they use has got a namesake, which could stand in for it.
    pub fn only_moved_in(&self, after: &Self) -> Option<Vec<String>> {
        let mut renamed = Vec::new();
        for test in self.tests.iter().filter(|it| !after.tests.contains(it)) {
            after.tests.iter().find(|it| it.1 == test.1)?;
            renamed.push(test.0.clone());
        }
        let texts = self.tests.iter().map(|it| &it.1).chain(&self.helpers);
        let used: BTreeSet<_> =
            texts.flat_map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_')).collect();
        let count =
            |all: &Self, name: &str| all.definitions.iter().filter(|it| *it == name).count();
        let has_namesake =
            |name: &String| used.contains(name.as_str()) && count(after, name) > count(self, name);
        let keeps_helpers = self.helpers.iter().all(|it| after.helpers.contains(it));
        (keeps_helpers && !self.tests.is_empty() && !after.definitions.iter().any(has_namesake))
            .then_some(renamed)
    }
}
