//! The user's own copy of a pull request's branch, which only follows the remote's.

use super::frozen::Frozen;
use crate::error::{Error, Result};
use crate::git::{RefName, RemoteBranch, Repo};
use crate::history::RunRecord;
use crate::ids::CommitId;

/// Moves the local branch to what is `pushed`, unless that would lose a commit that nothing else has.
pub(super) fn catch_up(
    run: &Frozen,
    own: &RemoteBranch,
    pushed: &CommitId,
    runs: &[RunRecord],
) -> Result<()> {
    let repo = run.repo();
    let name = own.local_ref();
    let old = repo.find(&name)?;
    if old.as_ref() == Some(pushed) {
        return Ok(());
    }
    if let Some(worktree) = repo.worktree_on(&name)? {
        let clean = Repo::at(&worktree.root)
            .filter(|it| worktree.is_named() && it.status().is_ok_and(|it| it.is_empty()));
        let is_on_branch =
            |it: &Repo| it.head().is_ok_and(|head| head.branch.as_ref() == Some(&name));
        if let Some(clean) = clean.filter(is_on_branch) {
            return clean.fast_forward(pushed);
        }
    }
    repo.require_movable(&name)?;
    if let Some(old) = &old
        && !repo.is_ancestor(old, pushed)?
        && !is_replaced(run, &name, old, runs)?
    {
        return Err(Error::refused(
            "you have commits there that are not pushed; `git pull` there joins the two",
        ));
    }
    repo.move_ref(&name, old.as_ref(), pushed, &format!("treegate: run {}", run.id()))?;
    if old.is_none() {
        // Another run may have git's settings locked, and the branch is of use without this.
        let _ = repo.track(&name, &own.tracking_ref());
    }
    Ok(())
}

/// Whether the branch is where a landing of these `runs` left it, and has nothing of its own beside their commits.
fn is_replaced(run: &Frozen, branch: &RefName, tip: &CommitId, runs: &[RunRecord]) -> Result<bool> {
    let site = &run.runtime.site;
    let mut landings =
        site.history.landings_of(&Vec::from_iter(runs.iter().map(|it| it.report.run.clone())))?;
    landings.retain(|it| it.branch_name().as_deref() == branch.branch_name());
    let mut start = tip;
    for landing in landings.iter().rev() {
        if landing.after == *start {
            start = &landing.before;
        }
    }
    let published = site.repo.tips(&["refs/remotes"])?;
    Ok(site.repo.is_on_another_branch(start, branch)?
        || site.repo.series(std::slice::from_ref(start), &published)?.is_empty())
}
