//! The user's own copy of a pull request's branch, which only follows the remote's.

use super::frozen::Frozen;
use crate::error::{Error, Result};
use crate::git::{RefName, RemoteBranch, Repo};
use crate::history::Landing;
use crate::ids::CommitId;

/// Moves the local branch to what is `pushed`, unless that would lose a commit that nothing else has.
pub(super) fn catch_up(
    run: &Frozen,
    own: &RemoteBranch,
    pushed: &CommitId,
    landings: &[Landing],
) -> Result<()> {
    let repo = run.repo();
    let name = own.local_ref();
    let old = repo.find(&name)?;
    if old.as_ref() == Some(pushed) {
        return Ok(());
    }
    if let Some(worktree) = repo.worktree_on(&name)?
        && let Ok(Some(clean)) = worktree.named_and_clean_on(&name)
    {
        return clean.fast_forward(pushed);
    }
    repo.require_movable(&name)?;
    if let Some(old) = &old
        && !repo.is_ancestor(old, pushed)?
        && !is_replaced(repo, &name, old, landings)?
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

/// Whether the branch is where one of these `landings` left it, and has nothing of its own beside their commits.
fn is_replaced(
    repo: &Repo,
    branch: &RefName,
    tip: &CommitId,
    landings: &[Landing],
) -> Result<bool> {
    let on_branch =
        landings.iter().filter(|it| it.branch_name().as_deref() == branch.branch_name());
    let mut start = tip;
    for landing in on_branch.rev() {
        if landing.after == *start {
            start = &landing.before;
        }
    }
    let published = repo.tips(&["refs/remotes"])?;
    Ok(repo.is_on_another_branch(start, branch)?
        || repo.series(std::slice::from_ref(start), &published)?.is_empty())
}
