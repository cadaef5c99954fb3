//! What an action needs that its commands' lines do not tell. It is learned from an action that lacked
//! it, which is then executed again, and is kept for the next action with the same commands.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::Gate;
use crate::fs;
use crate::ids::key_of;
use crate::remote::Cluster;
use crate::site::Site;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lessons {
    /// True if a command has started git, as a script or a makefile may.
    pub uses_git: bool,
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

    /// If this fails, the lesson is only learned again.
    fn save(&self) {
        let _ = fs::replace_json(&self.file, self);
    }
}
