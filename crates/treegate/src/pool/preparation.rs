//! What goes into getting a slot ready.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use crate::cancel::CancelToken;
use crate::config::{SandboxSettings, Service};
use crate::error::Result;
use crate::event::Emit;
use crate::fs;
use crate::git::{Cone, Repo};
use crate::ids::{CommitId, TreeId};
use crate::sandbox::{Backends, Sandbox};
use crate::secret::Secrets;
use crate::worktree::WorktreeExtras;

/// The user's own files, with none of a step's code that has yet to land. Only on these does
/// `setup` run with the user's rights.
#[derive(Clone, Debug)]
pub(crate) struct OwnFiles {
    pub tree: TreeId,
    /// The commit that they are, or that they differ from by uncommitted edits.
    pub head: CommitId,
}

impl OwnFiles {
    pub fn at(repo: &Repo, commit: &CommitId) -> Result<Self> {
        Ok(Self { tree: repo.tree_of(commit)?, head: commit.clone() })
    }

    pub fn commit(&self, repo: &Repo) -> Result<CommitId> {
        repo.commit_of_files(&self.tree, &self.head)
    }
}

#[derive(Clone)]
pub(crate) struct Preparation<'a> {
    pub own: OwnFiles,
    /// The part of each tree that slots hold, if that is not all of it.
    pub cone: Option<Cone>,
    pub extras: &'a WorktreeExtras,
    pub settings: &'a SandboxSettings,
    pub services: &'a [Service],
    /// What confines the gates, if any are to run.
    pub sandbox: Option<&'a Sandbox>,
    /// The rest is for `setup`.
    pub backends: &'a Backends,
    /// It is [`Sandbox::None`] if there is no fence, or no `setup`.
    pub fence: &'a Sandbox,
    /// True if the slot is for a worker that may be there to mend what makes `setup` fail.
    pub can_do_without_setup: bool,
    pub variables: &'a [(String, OsString)],
    /// The folder for the output of commands.
    pub logs: &'a Path,
    /// What is masked in that.
    pub secrets: &'a Arc<Secrets>,
    pub events: &'a dyn Emit,
    pub cancel: &'a CancelToken,
}

impl Preparation<'_> {
    pub fn next_log_number(&self) -> usize {
        let files = fs::list(self.logs);
        files.iter().filter(|it| it.extension().is_some_and(|it| it == "log")).count() + 1
    }

    /// What a slot holds of `tree`. That always includes whatever differs from the user's own files.
    pub fn visible(&self, repo: &Repo, tree: &TreeId) -> Result<TreeId> {
        let Some(cone) = &self.cone else { return Ok(tree.clone()) };
        let own =
            [&self.own.tree, &repo.tree_of(&self.own.head)?].map(|own| repo.diff(Some(own), tree));
        let changed = own.into_iter().collect::<Result<Vec<_>>>()?.concat();
        repo.within_cone(tree, cone, &changed.into_iter().map(|it| it.path).collect::<Vec<_>>())
    }
}
