//! What all runs of one workspace share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::Step;
use crate::config::{Approval, Config};
use crate::error::{Error, Result};
use crate::event::{Emit, Event, EventKind, Observer};
use crate::git::Head;
use crate::history::{RunRecord, Target};
use crate::land::Lane;
use crate::pool::{IdleMirrors, Pool};
use crate::report::Land;
use crate::sandbox::{Backends, Executor};
use crate::site::Site;
use crate::snapshot::Snapshot;

pub(crate) struct Engine {
    pub site: Arc<Site>,
    /// The folder that the user stood in, from the root of the checkout.
    pub subfolder: PathBuf,
    pub backends: Backends,
    pub executor: Option<Arc<dyn Executor>>,
    pub observer: Option<Observer>,
    pub pool_dir: Option<PathBuf>,
    pub trusted: bool,
    pub idle_mirrors: Arc<IdleMirrors>,
    pub checkout_cache: Arc<std::sync::Mutex<crate::snapshot::CheckoutCache>>,
}

impl Engine {
    pub fn config(&self) -> Result<Config> {
        Config::load(&self.site.repo.work_tree)
    }

    /// The configuration, for a command that will act on it.
    pub fn approved_config(&self) -> Result<Config> {
        let config = self.config()?;
        match self.missing_approval(&config)? {
            Some(Approval { content, .. }) => Err(Error::Untrusted { content, report: None }),
            None => Ok(config),
        }
    }

    pub fn missing_approval(&self, config: &Config) -> Result<Option<Approval>> {
        let needed = Approval::needed(config, &self.site.repo.common_dir)?;
        Ok(needed.filter(|approval| !self.trusted && !approval.is_given()))
    }

    pub fn pool(&self, config: &Config) -> Result<Pool> {
        Pool::new(&self.site, &self.idle_mirrors, config, self.pool_dir.as_deref())
    }

    /// What runs the gates of `step`.
    pub fn executor(&self, step: &Step, config: &Config) -> Result<Arc<dyn Executor>> {
        match (&self.executor, step.sandbox) {
            (Some(executor), None) => Ok(executor.clone()),
            (_, backend) => self
                .backends
                .executor(backend.unwrap_or(config.sandbox.backend), &config.sandbox.container),
        }
    }

    /// How and where `step` lands.
    pub fn target(&self, step: &Step, config: &Config, head: &Head) -> Result<(Land, Target)> {
        let repo = &self.site.repo;
        if let Some(target) = step.membership.as_ref().and_then(|it| it.target.clone()) {
            return Ok((Land::Branch, target));
        }
        let from = step.from.as_deref().map(|revision| repo.resolve(revision)).transpose()?;
        let land = step.land.or(step.branch.as_ref().map(|_| Land::Branch)).unwrap_or(config.land);
        let target = match (land, &step.branch) {
            (Land::Branch, Some(branch)) => Target::Ref {
                name: repo.branch(branch)?,
                start: from.unwrap_or(head.commit.clone()),
            },
            (Land::Branch, None) => {
                return Err(Error::usage(
                    "landing on a branch needs its name: give `--branch NAME`",
                ));
            }
            (_, Some(_)) => {
                return Err(Error::usage(format!(
                    "a branch name goes with `--land branch`, not with `--land {land}`"
                )));
            }
            (Land::Commit, None) => Target::Commit,
            (Land::Files | Land::None, None) => Target::Files,
        };
        Ok((land, target))
    }

    /// The run that the user means: by its id, a unique prefix of that, or `last`.
    pub fn find_run(&self, run: &str) -> Result<RunRecord> {
        let history = &self.site.history;
        let mut found = if run == "last" { history.latest(1) } else { history.with_prefix(run) }?;
        match (found.pop(), found.is_empty()) {
            (Some(record), true) if !run.is_empty() => Ok(record),
            (Some(_), _) => Err(Error::usage(format!(
                "more than one run begins with `{run}`; give more of its id"
            ))),
            (None, _) if run == "last" => Err(Error::refused("there has been no run yet")),
            (None, _) => {
                Err(Error::refused(format!("there is no run `{run}`; `treegate log` lists them")))
            }
        }
    }

    /// The checkout's files as they are now.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Lane::new(&self.site, &Target::Files)?
            .remembering(&self.checkout_cache)
            .lock(self)?
            .snapshot(&self.site.repo)
    }
}

/// For what happens outside any run.
impl Emit for Engine {
    fn emit(&self, kind: EventKind) {
        if let Some(observer) = &self.observer {
            observer(&Event { run: None, step: None, time: SystemTime::now(), kind });
        }
    }
}
