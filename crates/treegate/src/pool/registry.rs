//! The list of worktrees that one pipeline run has used.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::ids::StepId;

/// A worktree that a step was given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorktreeEntry {
    /// The step.
    pub step_id: StepId,
    /// The worktree, absolute and canonical.
    pub worktree_path: PathBuf,
    /// The checkout that it belongs to, absolute and canonical.
    pub repo_root: PathBuf,
}

impl WorktreeEntry {
    /// Makes both paths absolute, and resolves the links in as much of them as exists.
    pub fn new(
        step_id: impl Into<StepId>,
        worktree_path: impl AsRef<Path>,
        repo_root: impl AsRef<Path>,
    ) -> Self {
        let canonical = |path: &Path| {
            crate::fs::canonical(&std::path::absolute(path).unwrap_or(path.to_owned()))
        };
        Self {
            step_id: step_id.into(),
            worktree_path: canonical(worktree_path.as_ref()),
            repo_root: canonical(repo_root.as_ref()),
        }
    }
}

/// The worktrees of one pipeline run, in the order that they were leased. Safe across threads;
/// a clone is the same registry.
#[derive(Clone, Debug, Default)]
pub struct WorktreeRegistry(Arc<Mutex<Vec<WorktreeEntry>>>);

impl WorktreeRegistry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an entry.
    pub fn register(&self, entry: WorktreeEntry) {
        self.lock().push(entry);
    }

    /// A copy of the entries.
    pub fn entries(&self) -> Vec<WorktreeEntry> {
        self.lock().clone()
    }

    /// How many entries there are.
    pub fn count(&self) -> usize {
        self.lock().len()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<WorktreeEntry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
