//! The branches that tasks have made for themselves, and that no worktree has.

use std::time::SystemTime;

use serde::Serialize;

use super::inspect::{is_merged, trunk};
use crate::error::Result;
use crate::git::{RefName, Repo};
use crate::ids::{CommitId, RunId};
use crate::report::PullRequest;
use crate::runtime::Runtime;
use crate::site::TASK_BRANCHES;

/// A task's branch, with its state.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BranchStatus {
    /// Its name.
    pub branch: String,
    /// Its commits that the main worktree's branch lacks.
    pub ahead: u32,
    /// The reverse.
    pub behind: u32,
    /// Whether that branch, or its base on the remote, has all its changes, by a merge, a rebase or a squash.
    pub merged: bool,
    /// The time of its last commit.
    #[serde(with = "humantime_serde")]
    pub since: SystemTime,
    /// The live runs that are to land on it.
    pub running: Vec<RunId>,
    /// Its pull request, as it was last seen.
    pub pull_request: Option<PullRequest>,
    #[serde(skip)]
    pub(super) place: (RefName, CommitId),
}

pub(crate) fn branch_statuses(runtime: &Runtime) -> Result<Vec<BranchStatus>> {
    let site = &runtime.site;
    let repo = &site.repo;
    let mut branches = repo.branches_under(TASK_BRANCHES)?;
    if branches.is_empty() {
        return Ok(Vec::new());
    }
    let in_use = repo.branches_in_use()?;
    let of_tasks = site.history.branches()?;
    branches.retain(|(name, _)| {
        of_tasks.contains(&name.to_string()) && in_use.iter().all(|it| it.0 != *name)
    });
    let trunk = trunk(runtime)?;
    let pulls = site.history.pull_requests()?;
    let mut live = Vec::new();
    for run in site.unfinished_runs().iter().filter(|it| site.is_alive(it)) {
        live.extend(site.history.record(run)?.map(|it| it.report));
    }
    let status = |(name, commit): (RefName, CommitId)| {
        let branch = name.to_string();
        let (ahead, behind) = repo.ahead_behind(&commit, &trunk)?;
        let pull_request = pulls.iter().find(|it| it.branch == branch).cloned();
        let running = live.iter().filter(|it| it.branch.as_ref() == Some(&branch));
        Ok(BranchStatus {
            ahead,
            behind,
            merged: is_merged_in_team(repo, &commit, pull_request.as_ref().map(|it| &*it.base))?,
            since: repo.commit_time(&commit)?,
            running: running.map(|it| it.run.clone()).collect(),
            pull_request,
            branch,
            place: (name, commit),
        })
    };
    branches.into_iter().map(status).collect()
}

/// Whether the main worktree's branch has the changes of `commit`, or the remote has them on `base` as far as that has been
/// fetched. It counts for nothing that the user has only checked out a task's work to look at it.
fn is_merged_in_team(repo: &Repo, commit: &CommitId, base: Option<&str>) -> Result<bool> {
    let mut trunks = repo.tips(&[&format!("refs/remotes/*/{}", base.unwrap_or("HEAD"))])?;
    if let Some(own) = repo
        .symbolic_head(&repo.common_dir)?
        .filter(|it| !it.to_string().starts_with(TASK_BRANCHES))
    {
        trunks.extend(repo.find(&own)?);
    }
    for trunk in trunks {
        if is_merged(repo, commit, &trunk)? {
            return Ok(true);
        }
    }
    Ok(false)
}
