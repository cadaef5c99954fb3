//! Named worktrees: lasting ones, for a branch, in `.worktrees/`.

mod create;
mod finish;
mod inspect;
mod name;
mod prune;
mod remove;
mod task_branches;
mod unsaved;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use create::{IfExists, NewWorktree};
pub(crate) use create::{create_worktree, undo_unfinished_worktrees};
pub(crate) use finish::finish_worktree;
pub use inspect::WorktreeStatus;
pub(crate) use inspect::{is_merged, worktree_statuses};
pub(crate) use prune::prune;
pub use prune::{Prune, Pruned};
pub use remove::{Cleanup, Removal};
pub(crate) use remove::{cleanup_worktree, remove_worktree};
pub use task_branches::BranchStatus;
pub(crate) use task_branches::branch_statuses;

use crate::error::{Error, Result};
use crate::fs::{self, Lock, Time};
use crate::git::Registration;
use crate::pool::is_slot;
use crate::runtime::Runtime;
use crate::worktree::{named_folder, port_of};

/// A worktree of the repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Worktree {
    #[serde(serialize_with = "crate::path::lossy")]
    path: PathBuf,
    branch: Option<String>,
    port: Option<u16>,
}

impl Worktree {
    /// Its root, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its branch; `None` for a detached HEAD.
    pub fn branch(&self) -> Option<&str> {
        self.branch.as_deref()
    }

    /// Its `TREEGATE_PORT`, if treegate made it.
    pub fn port(&self) -> Option<u16> {
        self.port
    }
}

/// `treegate.json` in a worktree's git dir: treegate made this worktree.
#[derive(Serialize, Deserialize)]
struct NamedRecord {
    created: SystemTime,
    /// Ignored files that have not changed since then were put there by `setup`, or are included.
    ready: Time,
    /// The copies of the checkout's files, which may come to be the only ones.
    included: Vec<crate::path::RepoPath>,
    /// The branch that it was made for, by which it is found while its HEAD is detached.
    branch: String,
    /// The checkout that the included files were copied from.
    #[serde(default)]
    source: Option<crate::path::RepoPath>,
}

impl NamedRecord {
    fn file(worktree: &Registration) -> PathBuf {
        worktree.named_record()
    }

    fn of(worktree: &Registration) -> Option<Self> {
        let file = Self::file(worktree);
        // With these values, every ignored file counts as the user's own.
        let if_damaged = || {
            let (ready, included, branch, source) = Default::default();
            let created = file.metadata().and_then(|it| it.modified()).ok()?;
            Some(Self { created, ready, included, branch, source })
        };
        fs::read_json(&file).or_else(if_damaged)
    }
}

pub(crate) fn worktree(runtime: &Runtime, branch: &str) -> Result<Worktree> {
    let worktree = require_worktree(runtime, branch)?;
    if !worktree.root.is_dir() {
        let mend = match moved_to(runtime, &worktree) {
            Some(moved) => format!("it has moved; run `git worktree repair {}`", moved.display()),
            None => "`treegate new` makes it again, and `treegate rm` forgets it".to_owned(),
        };
        return Err(Error::refused(format!(
            "the worktree of `{branch}` is no longer at {}: {mend}",
            worktree.root.display()
        )));
    }
    describe(runtime, &worktree)
}

fn require_worktree(runtime: &Runtime, branch: &str) -> Result<Registration> {
    let missing =
        || Error::refused(format!("branch `{branch}` has no worktree; `treegate new` makes one"));
    find_worktree(runtime, branch)?.ok_or_else(missing)
}

/// Where a worktree whose folder is gone is now, if it has moved with the repository.
fn moved_to(runtime: &Runtime, worktree: &Registration) -> Option<PathBuf> {
    let folder = named_folder(&runtime.site.repo, &runtime.config().unwrap_or_default());
    Some(folder.join(worktree.name())).filter(|moved| moved.join(".git").exists())
}

pub(crate) fn worktrees(runtime: &Runtime) -> Result<Vec<Worktree>> {
    lasting_worktrees(runtime).iter().map(|worktree| describe(runtime, worktree)).collect()
}

fn find_worktree(runtime: &Runtime, branch: &str) -> Result<Option<Registration>> {
    let repo = &runtime.site.repo;
    let on_branch = repo.worktree_on(&repo.branch(branch)?)?.filter(|worktree| !is_slot(worktree));
    let detached = |worktree: &Registration| {
        NamedRecord::of(worktree).is_some_and(|record| record.branch == branch)
            && repo.branch_of(worktree).is_ok_and(|it| it.is_none())
    };
    Ok(on_branch.or_else(|| repo.linked_worktrees().into_iter().find(detached)))
}

fn lasting_worktrees(runtime: &Runtime) -> Vec<Registration> {
    runtime.site.repo.worktrees().into_iter().filter(|worktree| !is_slot(worktree)).collect()
}

fn describe(runtime: &Runtime, worktree: &Registration) -> Result<Worktree> {
    let branch = runtime.site.repo.branch_of(worktree)?.map(|branch| branch.to_string());
    Ok(Worktree {
        path: worktree.root.clone(),
        branch,
        port: port_of(&runtime.site, &worktree.root),
    })
}

/// Covers choosing names, and every change to branches' settings.
fn lock_names(runtime: &Runtime) -> Result<Lock> {
    Lock::acquire(&runtime.site.lock_path("names"))
}

/// Held while the worktree is being made or removed.
fn worktree_lock_path(runtime: &Runtime, name: &str) -> PathBuf {
    runtime.site.lock_path(&format!("worktree-{name}"))
}
