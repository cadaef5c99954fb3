//! The state of a worktree and its branch, as `list` shows it.

use std::time::SystemTime;

use rayon::prelude::*;
use serde::Serialize;

use super::describe;
use super::lasting_worktrees;
use super::{NamedRecord, Worktree};
use crate::error::Result;
use crate::git::{Registration, Repo};
use crate::ids::{CommitId, RunId};
use crate::runtime::Runtime;

/// A worktree with the state of its files and its branch.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WorktreeStatus {
    /// Which worktree.
    #[serde(flatten)]
    pub worktree: Worktree,
    /// Whether it is the main one, which the others are compared with.
    pub main: bool,
    /// Whether it is the checkout.
    pub current: bool,
    /// Whether treegate made it.
    pub managed: bool,
    /// Whether its folder is gone.
    pub missing: bool,
    /// How many paths `git status` lists.
    pub uncommitted: usize,
    /// Its commits that the main worktree's branch lacks.
    pub ahead: u32,
    /// The reverse.
    pub behind: u32,
    /// Whether that branch has all its changes, by a merge, a rebase or a squash, and it has no
    /// uncommitted ones.
    pub merged: bool,
    /// When treegate made it, or else the time of its last commit.
    #[serde(with = "humantime_serde")]
    pub since: Option<SystemTime>,
    /// The runs that were started there and are alive.
    pub running: Vec<RunId>,
}

/// How many later commits are tried as the squash of a branch whose files have changed again since.
const SQUASH_SEARCH: usize = 30;

pub(crate) fn worktree_statuses(runtime: &Runtime) -> Result<Vec<WorktreeStatus>> {
    let repo = &runtime.site.repo;
    let trunk = trunk(runtime)?;
    let status = |worktree: &Registration| {
        let made = NamedRecord::of(worktree);
        let commit = repo.commit_of(worktree)?;
        let main = worktree.git_dir == repo.common_dir;
        let counts = commit.as_ref().map(|commit| repo.ahead_behind(commit, &trunk)).transpose()?;
        let (ahead, behind) = counts.unwrap_or_default();
        let opened = Repo::at(&worktree.root);
        let edits = opened.as_ref().map(|opened| opened.status().map(|paths| paths.len()));
        let is_clean = edits.as_ref().is_none_or(|edits| matches!(edits, Ok(0)));
        let committed = commit.as_ref().and_then(|commit| repo.commit_time(commit).ok());
        Ok(WorktreeStatus {
            worktree: describe(runtime, worktree)?,
            main,
            current: worktree.git_dir == repo.git_dir,
            managed: made.is_some(),
            missing: opened.is_none(),
            uncommitted: edits.and_then(Result::ok).unwrap_or(0),
            ahead,
            behind,
            merged: !main
                && is_clean
                && commit.map_or(Ok(false), |commit| is_merged(repo, &commit, &trunk))?,
            since: made.map(|made| made.created).or(committed),
            running: running_in(runtime, worktree)?,
        })
    };
    lasting_worktrees(runtime).par_iter().map(status).collect()
}

/// What branches are compared with: the main worktree's HEAD, or a bare repository's.
pub(super) fn trunk(runtime: &Runtime) -> Result<CommitId> {
    let repo = &runtime.site.repo;
    let main = Registration { root: Default::default(), git_dir: repo.common_dir.clone() };
    repo.commit_of(&main)?.map_or_else(|| repo.head().map(|head| head.commit), Ok)
}

pub(super) fn running_in(runtime: &Runtime, worktree: &Registration) -> Result<Vec<RunId>> {
    let mut runs = Vec::new();
    for run in runtime.site.unfinished_runs().into_iter().filter(|run| runtime.site.is_alive(run)) {
        let record = runtime.site.history.record(&run)?;
        runs.extend(
            record
                .filter(|record| record.report.checkout == worktree.root.to_string_lossy())
                .map(|_| run),
        );
    }
    Ok(runs)
}

/// Whether merging `commit` would add nothing to `into`, or to one of its earlier commits.
pub(crate) fn is_merged(repo: &Repo, commit: &CommitId, into: &CommitId) -> Result<bool> {
    let Some(base) = repo.merge_base(commit, into)? else { return Ok(false) };
    if base == *commit {
        return Ok(true);
    }
    let changed = repo.diff(Some(&repo.tree_of(&base)?), &repo.tree_of(commit)?)?;
    // Commits that cancel each other out are still the only record of what they held.
    let Some(first) = changed.into_iter().next() else { return Ok(false) };
    let earlier = repo.commits_touching(&base, into, &[first.path])?;
    let absorbs = |other: &CommitId| {
        repo.merge_commits(other, commit)
            .ok()
            .is_some_and(|tree| repo.tree_of(other).is_ok_and(|it| it == tree))
    };
    Ok(!earlier.is_empty()
        && [into].into_iter().chain(earlier.iter().take(SQUASH_SEARCH)).any(absorbs))
}
