//! Removing a named worktree without losing anything in it.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::inspect::is_merged;
use super::inspect::trunk;
use super::lasting_worktrees;
use super::lock_names;
use super::unsaved::check_removal;
use super::unsaved::save;
use super::worktree_lock_path;
use crate::error::{Error, Result};
use crate::fs::{self, Lock};
use crate::git::{Author, RefName, Registration};
use crate::ids::{CommitId, RunId};
use crate::runtime::Runtime;
use crate::worktree::{self};

/// How to remove a named worktree. By default it refuses if work would be lost, and deletes the
/// branch only if that is merged.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Cleanup {
    force: bool,
    delete_branch: Option<bool>,
}

impl Cleanup {
    /// Saves uncommitted work to a ref instead of refusing.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Deletes the branch even if it is not merged, after saving its tip to a ref.
    pub fn delete_branch(self, delete: bool) -> Self {
        Self { delete_branch: delete.then_some(true), ..self }
    }

    pub(super) fn keep_branch(self) -> Self {
        Self { delete_branch: Some(false), ..self }
    }
}

/// What removing a worktree did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Removal {
    /// Where it was.
    #[serde(serialize_with = "crate::path::lossy")]
    pub path: PathBuf,
    /// Its branch.
    pub branch: Option<String>,
    /// Whether the branch went too.
    pub branch_deleted: bool,
    /// The ref that holds what would otherwise have been lost.
    pub saved: Option<String>,
}

pub(crate) fn cleanup_worktree(
    runtime: &Runtime,
    path: &Path,
    options: Cleanup,
) -> Result<Removal> {
    let path = fs::resolve(path, &runtime.site.repo.work_tree);
    let found = lasting_worktrees(runtime).into_iter().find(|worktree| worktree.root == path);
    remove(
        runtime,
        &found.ok_or_else(|| Error::worktree(&path, "this is not a worktree of the repository"))?,
        options,
    )
}

pub(crate) fn remove_worktree(
    runtime: &Runtime,
    branch: &str,
    options: Cleanup,
) -> Result<Removal> {
    remove(runtime, &super::require_worktree(runtime, branch)?, options)
}

pub(super) fn remove(
    runtime: &Runtime,
    worktree: &Registration,
    options: Cleanup,
) -> Result<Removal> {
    // The checkout itself may be what goes, and git cannot run in a folder that is gone.
    let repo = &runtime.site.repo.at_common_dir();
    let _lock = Lock::acquire(&worktree_lock_path(runtime, worktree.name()))?;
    if !worktree.git_dir.exists() {
        let root = worktree.root.display();
        return Err(Error::refused(format!("{root} has just been removed by another command")));
    }
    // Git cannot read its filtered files without these, and the filter may be newer than the worktree.
    runtime.site.repo.link_filter_files(&worktree.git_dir, "../..".as_ref());
    let unsaved = check_removal(runtime, worktree, options.force)?;
    let branch = repo.branch_of(worktree)?;
    let commit = repo.commit_of(worktree)?;
    let merged = commit
        .as_ref()
        .map_or(Ok(false), |commit| is_merged_anywhere(runtime, worktree, commit))?;
    let is_topic = |branch: &RefName| {
        !["main", "master", "develop", "trunk"].contains(&branch.to_string().as_str())
    };
    let in_use = repo.branches_in_use()?;
    let is_free = |branch: &RefName| {
        !in_use.iter().any(|(name, user)| name == branch && user.git_dir != worktree.git_dir)
    };
    let delete = branch.as_ref().zip(commit.as_ref()).filter(|(branch, _)| {
        options.delete_branch.unwrap_or(merged && is_topic(branch)) && is_free(branch)
    });

    let mut saved = None;
    if let Some(commit) = &commit {
        let orphaned =
            !merged && (delete.is_some() || branch.is_none() && !repo.is_on_a_branch(commit)?);
        let name = RefName::saved(&RunId::random());
        if let Some(unsaved) = &unsaved {
            save(unsaved, commit, &name)?;
        } else if orphaned {
            // A commit of its own even for a bare tip, since `prune` goes by its date.
            let parent = std::slice::from_ref(commit);
            let tip = repo.commit(
                &repo.tree_of(commit)?,
                parent,
                "treegate: a removed branch",
                Author::Treegate,
            )?;
            repo.keep(&name, &tip)?;
        }
        saved = (unsaved.is_some() || orphaned).then(|| name.as_str().to_owned());
    }
    // The folder goes first: a registration without one is merely stale.
    worktree::discard(&worktree.root, &runtime.site.state.join("trash"))?;
    let _names = lock_names(runtime)?;
    repo.unregister(worktree, &runtime.site.scratch("names"))?;
    delete.map(|(branch, commit)| repo.delete_branch(branch, commit)).transpose()?;
    Ok(Removal {
        path: worktree.root.clone(),
        branch_deleted: delete.is_some(),
        branch: branch.map(|it| it.to_string()),
        saved,
    })
}

fn is_merged_anywhere(
    runtime: &Runtime,
    worktree: &Registration,
    commit: &CommitId,
) -> Result<bool> {
    let repo = &runtime.site.repo;
    let here =
        repo.head().ok().filter(|head| repo.git_dir != worktree.git_dir && head.branch.is_some());
    Ok(is_merged(repo, commit, &trunk(runtime)?)?
        || here.map_or(Ok(false), |head| is_merged(repo, commit, &head.commit))?)
}
