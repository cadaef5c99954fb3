//! What an action needs that its commands' lines do not tell. It is learned from an action that lacked
//! it, which is then executed again, and is kept for the next action with the same commands.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::results::Results;
use super::script::Command;
use crate::config::Gate;
use crate::fs;
use crate::ids::key_of;
use crate::path::RepoPath;
use crate::remote::Cluster;
use crate::site::Site;

/// The most paths that are put back after one command.
const MAX_RESTORED: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lessons {
    /// True if a command has started git, as a script or a makefile may.
    pub uses_git: bool,
    /// True if the cluster has refused the action's time limit, so that its own has to do.
    #[serde(default)]
    pub omits_timeout: bool,
    /// By a command's position, the files of the candidate that it changes. They are put back after it.
    pub restored: BTreeMap<usize, BTreeSet<RepoPath>>,
    #[serde(skip)]
    file: PathBuf,
}

impl Lessons {
    pub fn of(site: &Site, cluster: &Cluster, setup: Option<&Gate>, gates: &[&Gate]) -> Self {
        let lines: Vec<_> = setup.iter().chain(gates).map(|it| it.run.text()).collect();
        let key = key_of(&(&cluster.settings.endpoint, lines));
        let file = site.state.join("remote").join(format!("lessons-{key}.json"));
        Self { file: file.clone(), ..fs::read_json(&file).unwrap_or_default() }
    }

    pub fn learn_of_git(&mut self) {
        self.uses_git = true;
        self.save();
    }

    pub fn learn_of_time_limit(&mut self) {
        self.omits_timeout = true;
        self.save();
    }

    /// Returns whether a command has changed files that a later one should have found as they were.
    pub fn learn_from(&mut self, results: &Results, commands: &[Command]) -> bool {
        let mut has_learned = false;
        for (number, tries) in results.tries.iter().enumerate() {
            let spoils =
                |later: &Command| commands[number].is_setup || !later.blockers.contains(&number);
            let known = self.restored.entry(number).or_default();
            let altered = tries.iter().flat_map(|it| it.altered.clone());
            let all: BTreeSet<_> = altered.chain(known.clone()).collect();
            if commands[number + 1..].iter().any(spoils)
                && (known.len() + 1..MAX_RESTORED).contains(&all.len())
            {
                (*known, has_learned) = (all, true);
            }
        }
        has_learned.then(|| self.save()).is_some()
    }

    /// If this fails, the lesson is only learned again.
    fn save(&self) {
        let _ = fs::replace_json(&self.file, self);
    }
}
