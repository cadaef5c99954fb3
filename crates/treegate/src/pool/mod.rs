//! The pool: reusable detached worktrees, each leased to one run at a time.
//!
//! A slot is a folder such as `work-0` that holds the worktree in `tree/`, beside an owner
//! record, the mirror's manifest and index, `tmp/` and `cache/`. Its lock is in the git dir, so it
//! outlasts a deleted cache. Beside the slots, `setups/` holds the dependencies, and
//! `conversations/` what agents need in order to resume.
//!
//! A slot shows a tree's sources, its dependencies and a build cache. [`crate::warm`] has the rules for
//! those, [`ready`] puts them together, and [`kept`] says who may use what gates have built.

mod base;
mod base_choice;
mod caches;
mod cold;
mod generate;
mod grant;
mod invoke;
mod kept;
mod layered;
mod lease;
mod peek;
mod plain;
mod preparation;
mod ready;
mod recipe;
mod registry;
mod release;
mod seats;
mod service;
mod setup;
mod show;
mod size;
mod slot;
mod surroundings;
mod unreviewed;
mod upkeep;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};

pub(crate) use cold::ColdPool;
pub(crate) use grant::Grant;
pub(crate) use invoke::{Command, Ran, Rights, invoke};
pub(crate) use kept::{Judged, OwnBuild, Start};
pub(crate) use lease::Lease;
pub(crate) use preparation::{OwnFiles, Preparation};
pub use registry::{WorktreeEntry, WorktreeRegistry};
pub(crate) use release::{missed_output, release_with_build};
pub(crate) use service::Services;
pub use size::PoolUsage;
pub(crate) use slot::{Carried, Rebase, Role, SlotState};
pub(crate) use upkeep::is_slot;

use crate::config::{Config, PoolSettings};
use crate::error::{Error, Result};
use crate::fs::{self, Lock};
use crate::ids::{RunId, short_name};
use crate::site::Site;
use slot::Slot;

#[derive(Clone)]
pub(crate) struct Pool {
    site: Arc<Site>,
    /// The folder of its slots.
    root: PathBuf,
    /// The repository's pool. That is the same folder, except for a cold pool, which is inside it.
    pub top: PathBuf,
    settings: PoolSettings,
}

/// `pool.json`: whose pool a folder is.
#[derive(PartialEq, Serialize, Deserialize)]
struct Label {
    common_dir: String,
    id: String,
}

impl Label {
    fn of(site: &Site) -> Self {
        Self {
            common_dir: site.repo.common_dir.to_string_lossy().into_owned(),
            id: site.id.clone(),
        }
    }

    fn at(root: &Path) -> Option<Self> {
        fs::read_json(&root.join("pool.json"))
    }
}

impl Pool {
    /// `parent` takes the place of the configured folder.
    pub fn new(site: &Arc<Site>, config: &Config, parent: Option<&Path>) -> Result<Self> {
        let repo = &site.repo;
        let parent = match parent.or(config.pool.dir.as_deref()) {
            Some(dir) => fs::resolve(dir, &crate::worktree::main_root(repo)),
            None => {
                let homeless =
                    |_| Error::refused("there is no home folder; set HOME or `pool.dir`");
                fs::canonical(&etcetera::choose_base_strategy().map_err(homeless)?.cache_dir())
                    .join("treegate")
            }
        };
        let name = repo.common_dir.iter().rfind(|name| !name.as_encoded_bytes().starts_with(b"."));
        let name = crate::StepId::new(&name.unwrap_or_default().to_string_lossy());
        // A copy of the repository, or a new one in the same place, gets a pool of its own.
        let key = short_name(
            &[repo.common_dir.as_os_str().as_encoded_bytes(), site.id.as_bytes()].concat(),
        );
        let root = parent.join(format!("{:.20}-{key:.10}", name.as_str()));
        Ok(Self { site: site.clone(), top: root.clone(), root, settings: config.pool.clone() })
    }

    /// The first idle slot for `role`, or a new one. Low numbers are preferred, so their caches stay warm.
    fn lease(&self, role: Role, run: &RunId) -> Result<Lease> {
        self.lease_for(role, run, &Start::default())
    }

    /// The same, except that the slot with the build cache to `start` from comes first.
    fn lease_for(&self, role: Role, run: &RunId, start: &Start<'_>) -> Result<Lease> {
        self.create()?;
        let unsaved = |slot: &Slot| (role == Role::Gate).then(|| slot.owner()?.unsaved).flatten();
        let is_free = |slot: &Slot| {
            let awaited_by =
                unsaved(slot).filter(|it| !start.is_own(&it.id)).and_then(|it| it.awaited_by);
            self.suits(slot) && awaited_by.is_none_or(|it| it == *run || !self.site.is_alive(&it))
        };
        let mut own: Vec<_> =
            self.slots().into_iter().filter(|it| it.role == role && is_free(it)).collect();
        own.sort_by_cached_key(|slot| !unsaved(slot).is_some_and(|it| start.is_own(&it.id)));
        if let Some(lease) = self.first_idle(own.into_iter(), run)? {
            return Ok(lease);
        }
        let mut number = 0;
        loop {
            let slot = Slot::new(self, role, number);
            if is_free(&slot)
                && let Some(lease) = self.try_lease(slot, run)?
            {
                return Ok(lease);
            }
            number += 1;
        }
    }

    /// An idle worker's slot that can be spared, the least used first. Slots with submodules
    /// borrow from the pool, and cannot leave it.
    pub fn lease_spare(&self, run: &RunId) -> Result<Option<Lease>> {
        let slots = self.slots().into_iter().rev();
        self.first_idle(
            slots.filter(|slot| slot.role == Role::Work && !slot.dir.join("modules").exists()),
            run,
        )
    }

    fn first_idle(&self, slots: impl Iterator<Item = Slot>, run: &RunId) -> Result<Option<Lease>> {
        slots.map(|slot| self.try_lease(slot, run)).find_map(Result::transpose).transpose()
    }

    pub fn has_slot(&self, role: Role) -> bool {
        self.slots().iter().any(|slot| slot.role == role && self.suits(slot))
    }

    /// A slot that stands in for another checkout is left to that one, whose path its caches have.
    fn suits(&self, slot: &Slot) -> bool {
        let seen_at = slot.owner().and_then(|owner| owner.seen_at);
        seen_at.is_none_or(|it| it.as_path() == self.site.repo.work_tree || !it.as_path().exists())
    }

    fn try_lease(&self, slot: Slot, run: &RunId) -> Result<Option<Lease>> {
        let Some(lock) = Lock::try_acquire(&slot.lock_path)? else { return Ok(None) };
        self.lease_with(slot, lock, run)
    }

    fn lease_with(&self, slot: Slot, lock: Lock, run: &RunId) -> Result<Option<Lease>> {
        let owner = match slot.owner() {
            Some(owner) if owner.state == SlotState::Idle => owner,
            // A dead run's, or not known to be treegate's: `abandoned` deals with both.
            _ if slot.dir.symlink_metadata().is_ok() => return Ok(None),
            _ => slot::Owner::new(),
        };
        fs::own_dir(&slot.dir)?;
        let mut lease = Lease::new(self, slot, lock, owner);
        lease.enter(SlotState::Preparing(run.clone()))?;
        Ok(Some(lease))
    }

    fn create(&self) -> Result<()> {
        self.root.parent().map(fs::own_dir).transpose()?;
        fs::own_dir(&self.root)?;
        if Label::at(&self.root).is_none() {
            use std::os::unix::fs::PermissionsExt;

            let _lock = Lock::acquire(&self.site.lock_path("pool"))?;
            // Slots hold copies of private files, wherever `pool.dir` puts them.
            let _ = std::fs::set_permissions(&self.root, std::fs::Permissions::from_mode(0o700));
            fs::replace(&self.root.join(".gitignore"), b"*\n")?;
            fs::replace_json(&self.root.join("pool.json"), &Label::of(&self.site))?;
        }
        // A killed run's work is found by this file even after `pool.dir` has changed.
        let path = self.top.as_os_str().as_encoded_bytes();
        let file = self.known_pools().join(short_name(path));
        if fs::read(&file)?.as_deref() != Some(path) {
            let _lock = Lock::acquire(&self.site.lock_path("pool"))?;
            fs::own_dir(&self.known_pools())?;
            fs::replace_durably(&file, path)?;
        }
        Ok(())
    }

    /// In order of role and number.
    fn slots(&self) -> Vec<Slot> {
        let mut slots: Vec<_> =
            fs::list(&self.root).iter().filter_map(|dir| Slot::at(self, dir)).collect();
        slots.sort_by_key(|slot| (slot.role, slot.number));
        slots
    }

    /// The folder for the files of a run's conversation with an agent. Gates cannot see it.
    pub fn conversation(&self, run: &RunId) -> PathBuf {
        self.root.join("conversations").join(run.as_str())
    }

    /// The same for a reviewer, while that is at work.
    pub fn review_conversation(&self, run: &RunId) -> PathBuf {
        self.conversation(run).with_extension("review")
    }

    /// The folder in which a file has the path of each pool that the repository has had.
    fn known_pools(&self) -> PathBuf {
        self.site.state.join("pools")
    }

    fn trash(&self) -> PathBuf {
        self.top.join("trash")
    }
}
