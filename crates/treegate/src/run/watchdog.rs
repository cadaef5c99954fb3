//! Noticing what a worker did to the parts of git that all worktrees share.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::frozen::Frozen;
use crate::error::{Result, listed};
use crate::fs;
use crate::git::{Author, RefName, Registration, Repo};
use crate::ids::{CommitId, RunId};

type Files = BTreeSet<(PathBuf, Vec<u8>, u32)>;

pub(super) struct Watchdog {
    /// Git's config and hooks, unless the fence guards them.
    settings: Option<Files>,
    stashes: Vec<CommitId>,
}

impl Watchdog {
    pub fn start(repo: &Repo, fenced: bool) -> Self {
        Self {
            settings: (!fenced).then(|| settings(repo)),
            stashes: repo.stashes().unwrap_or_default(),
        }
    }

    /// Warns of what has changed since the start. It cannot tell the worker's doing from the user's.
    pub fn report(&self, run: &Frozen, slot: &Registration) -> Result<()> {
        let (repo, events) = (run.repo(), run.events());
        if let Some(before) = &self.settings {
            let mut changed: Vec<_> = before
                .symmetric_difference(&settings(repo))
                .map(|(path, ..)| path.clone())
                .collect();
            changed.dedup();
            if !changed.is_empty() {
                events.warn(format!("git's config or hooks changed during the step, which ran without the fence; check{}", listed(&changed)));
            }
        }
        let stashes = repo.stashes()?;
        for gone in self.stashes.iter().filter(|stash| !stashes.contains(stash)) {
            let name = RefName::saved(&RunId::random());
            let message = "treegate: a stash entry that went during a step";
            let commit = repo.commit(
                &repo.tree_of(gone)?,
                std::slice::from_ref(gone),
                message,
                Author::Treegate,
            )?;
            repo.keep(&name, &commit)?;
            events.warn(format!("a stash entry went during the step; if that was not you, `git stash store {name}^` brings it back"));
        }
        if stashes.iter().any(|stash| !self.stashes.contains(stash)) {
            events.warn(
                "the stash grew during the step; what a worker stashes is no part of its change"
                    .into(),
            );
        }
        let head = repo.head()?;
        if head.commit != run.head.commit && repo.commits_made_in(slot).contains(&head.commit) {
            let (branch, before) = (head.moving_ref(), &run.head.commit);
            events.warn(format!("the worker itself moved `{branch}` to a commit that no gate has seen; it was at {before}"));
        }
        Ok(())
    }
}

fn settings(repo: &Repo) -> Files {
    let configs = [repo.common_dir.join("config"), repo.git_dir.join("config.worktree")];
    let files = configs.into_iter().chain(fs::list(&repo.common_dir.join("hooks")));
    let read = |path: PathBuf| {
        Some((path.clone(), std::fs::read(&path).ok()?, fs::Stat::of(&path)?.permissions))
    };
    files
        .filter(|path| path.is_file() && path.extension().is_none_or(|it| it != "sample"))
        .filter_map(read)
        .collect()
}
