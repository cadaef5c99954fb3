//! Noticing that a worker outside the fence changed git's configuration or hooks.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::error::listed;
use crate::fs;
use crate::git::Repo;

pub(super) struct GitSettings(BTreeSet<(PathBuf, Vec<u8>, u32)>);

impl GitSettings {
    pub fn read(repo: &Repo) -> Self {
        let configs = [repo.common_dir.join("config"), repo.git_dir.join("config.worktree")];
        let hooks = fs::list(&repo.common_dir.join("hooks"));
        let files = configs
            .into_iter()
            .chain(hooks)
            .filter(|path| path.is_file() && path.extension().is_none_or(|it| it != "sample"));
        Self(
            files
                .filter_map(|path| {
                    Some((
                        path.clone(),
                        std::fs::read(&path).ok()?,
                        fs::Stat::of(&path)?.permissions,
                    ))
                })
                .collect(),
        )
    }

    /// What to tell the user, if anything has changed since.
    pub fn warning(&self, repo: &Repo) -> Option<String> {
        let now = Self::read(repo);
        let mut changed: Vec<_> =
            self.0.symmetric_difference(&now.0).map(|(path, ..)| path.clone()).collect();
        changed.dedup();
        let advice =
            "git's config or hooks changed during the step, which ran without the fence; check";
        (!changed.is_empty()).then(|| format!("{advice}{}", listed(&changed)))
    }
}
