//! Noticing what a worker did to the parts of git that all worktrees share.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::error::{Result, listed};
use crate::fs;
use crate::git::{Author, RefName, Registration, Repo};
use crate::ids::{CommitId, RunId};
use crate::pool::is_slot;
use crate::run::frozen::Frozen;

type Files = BTreeSet<(PathBuf, Vec<u8>, u32)>;

pub(super) struct Watchdog {
    /// Git's config and hooks, unless the fence guards them.
    settings: Option<Files>,
    stashes: Vec<CommitId>,
    /// Each branch that the user's worktrees have in use, with its worktree and its commit.
    branches: Vec<(RefName, Registration, CommitId)>,
}

impl Watchdog {
    pub fn start(repo: &Repo, fenced: bool) -> Self {
        let in_use =
            repo.branches_in_use().unwrap_or_default().into_iter().filter(|it| !is_slot(&it.1));
        let with_commit = |(name, user)| Some((repo.find(&name).ok()??, name, user));
        Self {
            branches: in_use
                .filter_map(with_commit)
                .map(|(commit, name, user)| (name, user, commit))
                .collect(),
            settings: (!fenced).then(|| settings(repo)),
            stashes: repo.stashes().unwrap_or_default(),
        }
    }

    /// Warns of what has changed since the start. It cannot tell the worker's doing from the user's.
    pub fn report(&self, run: &Frozen, slot: &Registration) -> Result<()> {
        let repo = run.repo();
        let events = run.events();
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
            let store = crate::process::shell_quote(&repo.store_path().to_string_lossy());
            events.warn(format!(
                "a stash entry went during the step; if that was not you, \
                 `git fetch -q {store} {name} && git stash store FETCH_HEAD^` brings it back"
            ));
        }
        if stashes.iter().any(|stash| !self.stashes.contains(stash)) {
            events.warn(
                "the stash grew during the step; what a worker stashes is no part of its change"
                    .into(),
            );
        }
        if let Some(branch) = repo.symbolic_head(&slot.git_dir)? {
            events.warn(format!(
                "the worker has left the branch `{branch}` in your repository; it can hold your uncommitted files, so look before you push it"
            ));
        }
        for (branch, user, before) in &self.branches {
            let now = repo.find(branch)?;
            // When a branch is renamed, the HEAD of its worktree goes with it.
            if now.is_none() && repo.commit_of(user).is_ok_and(|head| head.as_ref() == Some(before))
            {
                events.warn(format!("`{branch}` was renamed or deleted during the step; if that was not you, it was at {before}"));
            } else if now.as_ref() != Some(before)
                && was_moved_from_outside(repo, branch, now, user, slot)?
            {
                events.warn(format!(
                    "the worker, or something else outside {}, moved `{branch}` with no gate to see it; it was at {before}",
                    user.root.display()
                ));
            }
        }
        Ok(())
    }
}

/// Whether a branch has moved to `now` by other means than a command in the worktree that uses it.
fn was_moved_from_outside(
    repo: &Repo,
    branch: &RefName,
    now: Option<CommitId>,
    user: &Registration,
    slot: &Registration,
) -> Result<bool> {
    let is_checked_out = repo.symbolic_head(&user.git_dir)?.as_ref() == Some(branch);
    let Some(now) = now else { return Ok(is_checked_out) };
    if repo.commits_made_in(slot).contains(&now) {
        return Ok(true);
    }
    Ok(match repo.last_logged_head(user).filter(|_| is_checked_out) {
        // The user may have committed again since the branch was read.
        Some(logged) => logged != now && repo.find(branch)? == Some(now),
        None => repo.commit_of(slot)? == Some(now),
    })
}

fn settings(repo: &Repo) -> Files {
    let configs = [repo.common_dir.join("config"), repo.git_dir.join("config.worktree")];
    let files = configs
        .into_iter()
        .chain(repo.setting_files())
        .chain(fs::list(&repo.common_dir.join("hooks")));
    let read = |path: PathBuf| {
        Some((path.clone(), std::fs::read(&path).ok()?, fs::Stat::of(&path)?.permissions))
    };
    files
        .filter(|path| path.is_file() && path.extension().is_none_or(|it| it != "sample"))
        .filter_map(read)
        .collect()
}
