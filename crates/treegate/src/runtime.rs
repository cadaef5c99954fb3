//! What all the runs and commands of one workspace share.

use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::cancel::CancelToken;
use crate::config::{self, Approval, Backend, Config, Program};
use crate::error::{Error, Result};
use crate::event::{Emit, Event, EventKind, Observer};
use crate::history::Target;
use crate::ids::RunId;
use crate::land::Lane;
use crate::path::RepoPath;
use crate::pool::{OwnBuild, Pool};
use crate::sandbox::{Backends, Executor, Sandbox};
use crate::site::Site;
use crate::snapshot::{CheckoutCache, Snapshot};

#[derive(Clone)]
pub(crate) struct Runtime {
    pub site: Arc<Site>,
    /// The folder that the user stood in, from the root of the checkout.
    pub subfolder: PathBuf,
    pub backends: Backends,
    pub executor: Option<Arc<dyn Executor>>,
    pub observer: Option<Observer>,
    /// Is told the id of each run once that is recorded and has its base, and of each pipeline.
    pub starts: Option<Sender<RunId>>,
    /// The id to tell in place of a run's own, where the runs are parts of a whole.
    pub starts_as: Option<RunId>,
    pub pool_dir: Option<PathBuf>,
    pub trusted: bool,
    /// True if nobody is there to see how a run ends.
    pub is_unattended: bool,
    /// Where the runs are the steps of a pipeline: what was built for its private tip, if it has one.
    pub private_build: Option<Arc<OwnBuild>>,
    pub checkout_cache: Arc<Mutex<CheckoutCache>>,
}

impl Runtime {
    pub fn config(&self) -> Result<Config> {
        let repo = &self.site.repo;
        let file = RepoPath::new(config::FILE);
        let may_be_left_out = repo.git_dir.join("info/sparse-checkout").exists()
            && repo.work_tree.join(config::FILE).symlink_metadata().is_err();
        if may_be_left_out && repo.is_left_out(&file)? {
            return Err(Error::config(format!(
                "your sparse checkout leaves out {file}, so its gates would not run; get it with `git sparse-checkout add /{file}`"
            )));
        }
        Config::load(&repo.work_tree)
    }

    /// The configuration, for a command that will act on it.
    pub fn approved_config(&self) -> Result<Config> {
        let config = self.config()?.with_users_file()?;
        match self.missing_approval(&config)? {
            Some(Approval { content, .. }) => Err(Error::Untrusted { content, report: None }),
            None => Ok(config),
        }
    }

    pub fn missing_approval(&self, config: &Config) -> Result<Option<Approval>> {
        let needed = Approval::needed(config, &self.site.repo.common_dir)?;
        Ok(needed.filter(|approval| !self.trusted && !approval.is_given()))
    }

    /// The `notify` command, if there is one and it is approved.
    pub fn notifier(&self, config: &Config) -> Option<Program> {
        config.notify.clone().filter(|_| matches!(self.missing_approval(config), Ok(None)))
    }

    pub fn announce_start(&self, id: &RunId) {
        // Only the first is waited for.
        let id = self.starts_as.as_ref().unwrap_or(id);
        let _ = self.starts.as_ref().map(|starts| starts.send(id.clone()));
    }

    /// `path`, which is absolute or starts where the user stood, from the root of the checkout.
    pub fn repo_path(&self, path: &Path) -> Result<RepoPath> {
        let root = &self.site.repo.work_tree;
        let mut whole = PathBuf::new();
        for part in root.join(&self.subfolder).join(path).components() {
            match part {
                Component::ParentDir => _ = whole.pop(),
                part => whole.push(part),
            }
        }
        let whole = if whole.starts_with(root) { whole } else { crate::fs::canonical(&whole) };
        let inside = whole.strip_prefix(root).ok().filter(|_| !path.as_os_str().is_empty());
        inside.map(RepoPath::from_path).ok_or_else(|| {
            Error::usage(format!("`{}` is no path inside the checkout", path.display()))
        })
    }

    pub fn pool(&self, config: &Config) -> Result<Pool> {
        Pool::new(&self.site, config, self.pool_dir.as_deref())
    }

    /// What runs the gates: the `chosen` backend, else the caller's executor, else the configured one.
    pub fn sandbox(&self, chosen: Option<Backend>, config: &Config) -> Result<Sandbox> {
        let sandbox = &config.sandbox;
        match (&self.executor, chosen) {
            (Some(executor), None) => Ok(Sandbox::Callers(executor.clone())),
            _ => self.backends.sandbox(chosen.unwrap_or(sandbox.backend), &sandbox.container),
        }
    }

    pub fn lane(&self, target: &Target) -> Result<Lane> {
        Ok(Lane::new(&self.site, target)?.remembering(&self.checkout_cache))
    }

    /// The checkout's files as they are now.
    pub fn snapshot(&self, cancel: &CancelToken) -> Result<Snapshot> {
        self.lane(&Target::Files)?.lock_unless(cancel, self)?.snapshot(&self.site.repo)
    }
}

/// This is for what happens outside any run.
impl Emit for Runtime {
    fn emit(&self, kind: EventKind) {
        if let Some(observer) = &self.observer {
            observer(&Event { run: None, step: None, time: SystemTime::now(), kind });
        }
    }
}
