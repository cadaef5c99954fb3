//! Tidying a named worktree after a worker that makes no commits.

use std::sync::Arc;

use super::remove::remove;
use super::{Cleanup, NamedRecord, Removal, require_worktree, worktree_lock_path};
use crate::error::{Error, Result};
use crate::fs::Lock;
use crate::git::{Author, Registration, Repo};
use crate::history::Target;
use crate::ids::CommitId;
use crate::land::Lane;
use crate::runtime::Runtime;
use crate::site::Site;

pub(crate) fn finish_worktree(
    runtime: &Runtime,
    branch: &str,
    message: &str,
) -> Result<Option<Removal>> {
    let repo = &runtime.site.repo;
    let worktree = require_worktree(runtime, branch)?;
    if repo.branch_of(&worktree)?.is_none() {
        return Err(Error::worktree(
            &worktree.root,
            "its HEAD is detached, so nothing is committed; put it on a branch",
        ));
    }
    let head = commit_files(runtime, &worktree, message)?;
    let has_no_work = repo.is_on_another_branch(&head, &repo.branch(branch)?)?;
    has_no_work
        .then(|| remove(runtime, &worktree, Cleanup::default().delete_branch(true)))
        .transpose()
}

/// Returns the worktree's HEAD.
fn commit_files(runtime: &Runtime, worktree: &Registration, message: &str) -> Result<CommitId> {
    let _lock = Lock::acquire(&worktree_lock_path(runtime, worktree.name()))?;
    let own = NamedRecord::of(worktree).and_then(|_| Repo::at(&worktree.root));
    let own = own.filter(|own| own.git_dir == worktree.git_dir).ok_or_else(|| {
        Error::worktree(&worktree.root, "this is no worktree of treegate's; use `git commit`")
    })?;
    own.refuse_if_mid_operation()?;
    let site = Arc::new(Site::open(own.clone(), Some(runtime.site.history.path()))?);
    let lane = Lane::new(&site, &Target::Files)?;
    let turn = lane.lock(runtime)?;
    let files = turn.snapshot(&own)?.tree;
    let head = own.head()?;
    if files == own.tree_of(&head.commit)? {
        return Ok(head.commit);
    }
    let author = if own.has_identity() { Author::User } else { Author::Treegate };
    let commit = own.commit(&files, std::slice::from_ref(&head.commit), message, author)?;
    own.move_ref(&head.moving_ref(), Some(&head.commit), &commit, "commit by treegate")?;
    own.reset_index().map(|()| commit)
}
