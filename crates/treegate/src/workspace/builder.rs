//! Opening a workspace.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Workspace;
use crate::error::{Context, Result};
use crate::event::{Event, Observer};
use crate::git::Repo;
use crate::runtime::Runtime;
use crate::sandbox::{Backends, Executor};
use crate::site::Site;
use crate::{named, run};

/// Options for opening a [`Workspace`].
#[must_use]
pub struct WorkspaceBuilder {
    path: PathBuf,
    executor: Option<Arc<dyn Executor>>,
    history: Option<PathBuf>,
    pool_dir: Option<PathBuf>,
    observer: Option<Observer>,
    trusted: bool,
    is_unattended: bool,
}

impl WorkspaceBuilder {
    pub(super) fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            executor: None,
            history: None,
            pool_dir: None,
            observer: None,
            trusted: false,
            is_unattended: false,
        }
    }

    /// Runs the gates in place of the configured backend.
    pub fn executor(self, executor: impl Executor + 'static) -> Self {
        Self { executor: Some(Arc::new(executor)), ..self }
    }

    /// Keeps the history in this SQLite file, in place of the one in the git dir.
    pub fn history_path(self, path: impl Into<PathBuf>) -> Self {
        Self { history: Some(path.into()), ..self }
    }

    /// Makes the pool in this folder, whatever `pool.dir` says.
    pub fn pool_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { pool_dir: Some(path.into()), ..self }
    }

    /// Calls `observer` with every event, from whichever thread it happens on. It must be quick,
    /// and must not call the workspace: a lock may be held.
    pub fn observer(self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    /// Takes `treegate.toml` as approved, as `TREEGATE_TRUST=1` does.
    pub fn trusted(self, trusted: bool) -> Self {
        Self { trusted, ..self }
    }

    /// Says that nobody waits for its runs, as with `--detach`. An agent that meets a usage limit then waits
    /// until that resets, and one that changes nothing leaves its answer in the inbox.
    pub fn unattended(self, is_unattended: bool) -> Self {
        Self { is_unattended, ..self }
    }

    /// Opens the workspace, and first recovers from any earlier crash.
    pub fn open(self) -> Result<Workspace> {
        let start = self.path.canonicalize().at("open", &self.path)?;
        let repo = Repo::discover(&start)?;
        let subfolder = start.strip_prefix(&repo.work_tree).map(Path::to_owned).unwrap_or_default();
        let history =
            self.history.map(|path| std::path::absolute(&path).at("open", path)).transpose()?;
        let runtime = Runtime {
            site: Arc::new(Site::open(repo, history.as_deref())?),
            subfolder,
            backends: Backends::default(),
            executor: self.executor,
            observer: self.observer,
            starts: None,
            starts_as: None,
            pool_dir: self.pool_dir,
            trusted: self.trusted,
            is_unattended: self.is_unattended,
            private_build: None,
            checkout_cache: Arc::default(),
        };
        // A broken configuration is reported by the commands that need it, and delays no recovery.
        run::reclaim(&runtime, &runtime.config().unwrap_or_default(), &Default::default())?;
        named::undo_unfinished_worktrees(&runtime)?;
        Ok(Workspace { runtime: Arc::new(runtime) })
    }
}
