//! Which tests a gate has run, and how each of them ended.
//!
//! This is read from what the runners print, and from the files that they write. Counts are exact.
//! Some runners name only some of their tests, or none.

mod asking;
mod files;
mod loss;
mod printed;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use asking::{ASKED_FILES, Asking, names_a_runner, without_asked_lines};
pub(crate) use files::{MAX_FILE_BYTES, ResultFile};
pub(crate) use loss::{Loss, Observed};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Results {
    pub counts: Counts,
    /// Several tests may have one name.
    names: BTreeMap<String, Counts>,
    /// Whether a runner has written a file that it was asked for. Printed lines are easier to imitate.
    is_on_file: bool,
    /// True if a program of tests has begun, and has not come to its summary.
    is_cut_short: bool,
    /// Cargo stops after the first program in which a test fails, and only a test's own text can have it skipped.
    is_cargos: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ended {
    Passed,
    Failed,
    Skipped,
}

impl Counts {
    pub fn total(self) -> u64 {
        self.passed.saturating_add(self.failed).saturating_add(self.skipped)
    }

    fn of(self, ended: Ended) -> u64 {
        match ended {
            Ended::Passed => self.passed,
            Ended::Failed => self.failed,
            Ended::Skipped => self.skipped,
        }
    }

    fn add(&mut self, ended: Ended, number: u64) {
        let count = match ended {
            Ended::Passed => &mut self.passed,
            Ended::Failed => &mut self.failed,
            Ended::Skipped => &mut self.skipped,
        };
        *count = count.saturating_add(number);
    }

    fn include(&mut self, other: Self) {
        for ended in [Ended::Passed, Ended::Failed, Ended::Skipped] {
            self.add(ended, other.of(ended));
        }
    }
}

impl Results {
    /// From a gate's `output`, and the `files` that it has written. It is `None` if they tell of no run of tests.
    pub fn read(output: &str, files: &[ResultFile]) -> Option<Self> {
        let printed = printed::read(output);
        let mut all = printed.results;
        let mut asked = Vec::new();
        for file in files {
            let Some(results) = file.read() else { continue };
            match file.was_asked_for {
                true => asked.push(results),
                false => all.get_or_insert_default().include(results),
            }
        }
        if asked.is_empty() && printed.beside_files.is_empty() {
            return all;
        }
        let mut of_asked = Self { is_on_file: printed.is_replayed, ..Self::default() };
        let lacks_files = asked.len() < printed.beside_files.len();
        for results in asked {
            of_asked.include(Self { is_on_file: true, ..results });
        }
        // A second run of pytest writes over the file of the first.
        if lacks_files {
            of_asked.counts = Counts::default();
            printed.beside_files.into_iter().for_each(|it| of_asked.counts.include(it));
        }
        all.get_or_insert_default().include(of_asked);
        all
    }

    /// The names of the tests that have `ended` so.
    pub fn names(&self, ended: Ended) -> impl Iterator<Item = &String> {
        self.names.iter().filter(move |(_, counts)| counts.of(ended) > 0).map(|(name, _)| name)
    }

    pub fn has(&self, name: &str, ended: Ended) -> bool {
        self.count_of(name).of(ended) > 0
    }

    /// The tests that `other` lacks. One that it has in another file or module does not count.
    pub fn not_in(&self, other: &Self) -> Vec<String> {
        let only_in = |one: &Self, another: &Self| -> Vec<String> {
            let is_more = |name: &&String| {
                !another.names.is_empty()
                    && one.count_of(name).total() > another.count_of(name).total()
                    || another.counts.total() == 0
            };
            one.names.keys().filter(is_more).cloned().collect()
        };
        let mut elsewhere = BTreeMap::<_, u32>::new();
        for name in only_in(other, self) {
            *elsewhere.entry(last_part(&name).to_owned()).or_default() += 1;
        }
        let mut names = only_in(self, other);
        names.retain(|name| match elsewhere.get_mut(last_part(name)) {
            Some(left @ 1..) => {
                *left -= 1;
                false
            }
            _ => true,
        });
        names
    }

    /// Whether its runner leaves tests out once one has failed.
    pub fn may_stop_early(&self) -> bool {
        self.is_cargos
    }

    fn count_of(&self, name: &str) -> Counts {
        self.names.get(name).copied().unwrap_or_default()
    }

    fn has_all_names(&self) -> bool {
        self.names.values().map(|it| it.total()).sum::<u64>() >= self.counts.total()
    }

    /// Names a test that is counted elsewhere.
    fn name(&mut self, name: impl Into<String>, ended: Ended) {
        self.names.entry(name.into()).or_default().add(ended, 1);
    }

    fn count(&mut self, name: impl Into<String>, ended: Ended) {
        self.name(name, ended);
        self.counts.add(ended, 1);
    }

    fn include(&mut self, other: Self) {
        let is_first = self.counts.total() == 0;
        self.is_cargos = other.is_cargos && (is_first || self.is_cargos);
        self.is_on_file |= other.is_on_file;
        self.is_cut_short |= other.is_cut_short;
        self.counts.include(other.counts);
        for (name, counts) in other.names {
            self.names.entry(name).or_default().include(counts);
        }
    }
}

/// A test's name without its file, module or class.
fn last_part(name: &str) -> &str {
    let end = name.find('[').unwrap_or(name.len());
    name[..end].rfind("::").map_or(name, |at| &name[at + 2..])
}
