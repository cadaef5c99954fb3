//! Named worktrees and branches.

use std::path::Path;

use super::Workspace;
use crate::error::Result;

use crate::action;
use crate::named::{
    self, BranchStatus, Cleanup, NewWorktree, Prune, Pruned, Removal, Worktree, WorktreeStatus,
};
use crate::report::Report;
use crate::request::Step;

impl Workspace {
    /// Makes a worktree for `branch` that is ready to work in. A local or remote branch of that
    /// name is checked out; otherwise a new one starts at HEAD.
    pub fn create_worktree(&self, branch: &str) -> Result<Worktree> {
        self.create_worktree_with(branch, &NewWorktree::default())
    }

    /// As [`create_worktree`](Self::create_worktree), with options.
    pub fn create_worktree_with(&self, branch: &str, options: &NewWorktree) -> Result<Worktree> {
        named::create_worktree(&self.runtime, branch, options)
    }

    /// The worktree of `branch`. It is an error if there is none, or its folder is gone.
    pub fn worktree(&self, branch: &str) -> Result<Worktree> {
        named::worktree(&self.runtime, branch)
    }

    /// Every worktree, treegate's or not, except the slots. The main one is first.
    pub fn worktrees(&self) -> Result<Vec<Worktree>> {
        named::worktrees(&self.runtime)
    }

    /// As [`worktrees`](Self::worktrees), each with the state of its files and its branch.
    pub fn worktree_statuses(&self) -> Result<Vec<WorktreeStatus>> {
        named::worktree_statuses(&self.runtime)
    }

    /// The branches under `treegate/` that no worktree has, each with its state.
    pub fn branch_statuses(&self) -> Result<Vec<BranchStatus>> {
        named::branch_statuses(&self.runtime)
    }

    /// Removes a worktree that treegate made. Its files are deleted in the background.
    pub fn cleanup_worktree(&self, path: impl AsRef<Path>, options: Cleanup) -> Result<Removal> {
        named::cleanup_worktree(&self.runtime, path.as_ref(), options)
    }

    /// As [`cleanup_worktree`](Self::cleanup_worktree), for the worktree of `branch`.
    pub fn remove_worktree(&self, branch: &str, options: Cleanup) -> Result<Removal> {
        named::remove_worktree(&self.runtime, branch, options)
    }

    /// Commits all the files of `branch`'s worktree that are not ignored, and runs no gate or hook.
    /// If the branch then has no commit of its own, it is removed together with its worktree.
    pub fn finish_worktree(&self, branch: &str, message: &str) -> Result<Option<Removal>> {
        named::finish_worktree(&self.runtime, branch, message)
    }

    /// Brings `branch` into the current one through the queue and the gates, keeping its commits.
    pub fn merge(&self, branch: &str, step: &Step) -> Result<Report> {
        action::merge(&self.runtime, &self.runtime.site.repo.branch(branch)?, false, step)
    }

    /// As [`merge`](Self::merge), as one new commit.
    pub fn squash(&self, branch: &str, step: &Step) -> Result<Report> {
        action::merge(&self.runtime, &self.runtime.site.repo.branch(branch)?, true, step)
    }

    /// The names of the local branches.
    pub fn branches(&self) -> Result<Vec<String>> {
        Ok(self.runtime.site.repo.refs("refs/heads/")?.iter().map(ToString::to_string).collect())
    }

    /// Removes treegate's worktrees that are merged and clean or whose folders are gone, the
    /// tasks' branches that are merged, and the pools of repositories that are gone.
    pub fn prune(&self, options: Prune) -> Result<Pruned> {
        named::prune(&self.runtime, options)
    }
}
