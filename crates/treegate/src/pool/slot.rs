//! One slot's names, and its owner record.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Pool;
use crate::fs::{self, FileKind, Stat};
use crate::git::{Conflict, Registration};
use crate::ids::{CommitId, RunId, short_name};
use crate::path::RepoPath;
use crate::snapshot::Placed;
use crate::warm::Build;

/// A gate never gets a slot that a worker has written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// A plain slot for a worker that is not confined.
    Work,
    /// A plain slot for gates, and for `setup`.
    Gate,
    /// A plain slot for a confined worker.
    Confined,
    /// What layered slots have beneath them. Nothing runs there.
    Base,
    /// A layered slot. It keeps nothing, so gates, `setup` and confined workers can take turns in it.
    Layer,
}

impl Role {
    fn word(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Gate => "gate",
            Self::Confined => "confined",
            Self::Base => "base",
            Self::Layer => "layer",
        }
    }
}

#[derive(Clone)]
pub(super) struct Slot {
    pub role: Role,
    pub number: usize,
    pub dir: PathBuf,
    pub lock_path: PathBuf,
    pub registration: Registration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Owner {
    pub state: SlotState,
    /// No source file was written there before this time.
    #[serde(default = "long_ago")]
    pub birth: SystemTime,
    /// Stands for what the caches of a plain slot hold for.
    #[serde(default)]
    pub caches_key: String,
    #[serde(default)]
    pub unsaved: Option<Unsaved>,
    /// The path at which its commands have seen it, if that is not its own. Build caches have that path in them.
    #[serde(default)]
    pub seen_at: Option<RepoPath>,
}

/// The build cache that the last gates have left in a plain slot, and that is still their run's own.
#[derive(Serialize, Deserialize)]
pub(super) struct Unsaved {
    pub id: RunId,
    pub build: Build,
    /// The run that is about to land with it. No other gets the slot while that is alive.
    pub awaited_by: Option<RunId>,
}

fn long_ago() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(24 * 60 * 60)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SlotState {
    Idle,
    /// Treegate is writing to it; it holds nothing of value.
    Preparing(RunId),
    /// Whatever differs from `base` is the run's work, and is not saved yet.
    Working {
        run: RunId,
        base: CommitId,
        placed: Placed,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        carried: Option<Carried>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rebase: Option<Box<Rebase>>,
    },
    /// It holds nothing of value.
    InUse(RunId),
}

/// Earlier work that a worker finds in its slot, merged onto the base.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Carried {
    /// What the slot's files were brought to.
    pub commit: CommitId,
    pub conflicts: Vec<Conflict>,
    /// True if the worker is the command that made that work, and may know nothing of conflicts.
    #[serde(default)]
    pub is_rerun: bool,
    /// The slot's HEAD, if that is the last commit of the earlier work and not the base.
    #[serde(default)]
    pub head: Option<CommitId>,
    /// The commits of the earlier work that the slot's HEAD lacks.
    #[serde(default)]
    pub heads: Vec<CommitId>,
}

/// The earlier work that a worker goes on from, or makes again, on a later base.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rebase {
    pub base: CommitId,
    pub capture: CommitId,
    /// What that work had dropped already.
    pub dropped: Vec<crate::history::Dropped>,
    /// True if the user has chosen how conflicts are resolved, by a command or in a shell.
    pub is_by_hand: bool,
    /// True if the capture is a base branch, and so has the other side's edits.
    #[serde(default)]
    pub is_upstream: bool,
}

impl SlotState {
    pub fn run(&self) -> Option<&RunId> {
        match self {
            Self::Idle => None,
            Self::Preparing(run) | Self::Working { run, .. } | Self::InUse(run) => Some(run),
        }
    }
}

impl Owner {
    pub fn new() -> Self {
        Self {
            state: SlotState::Idle,
            birth: SystemTime::now(),
            caches_key: String::new(),
            unsaved: None,
            seen_at: None,
        }
    }
}

impl Slot {
    pub fn new(pool: &Pool, role: Role, number: usize) -> Self {
        let name = format!("{}-{number}", role.word());
        let dir = pool.root.join(&name);
        let full_name =
            format!("treegate-{:.8}-{name}", short_name(pool.root.as_os_str().as_encoded_bytes()));
        Self {
            role,
            number,
            lock_path: pool.site.lock_path(&full_name),
            registration: pool.site.repo.registration(&full_name, &dir.join("tree")),
            dir,
        }
    }

    /// The slot in the folder `dir`, if that is named like one and is no link.
    pub fn at(pool: &Pool, dir: &Path) -> Option<Self> {
        let (role, number) = parse_name(dir.file_name()?.to_str()?)?;
        (Stat::of(dir)?.kind == FileKind::Folder)
            .then(|| Self::new(pool, role, number))
            .filter(|slot| slot.dir == dir)
    }

    pub fn owner(&self) -> Option<Owner> {
        (Stat::of(&self.dir)?.kind == FileKind::Folder)
            .then(|| fs::read_json(&self.owner_file()))?
    }

    pub fn owner_file(&self) -> PathBuf {
        self.dir.join("owner.json")
    }
}

pub(super) fn parse_name(name: &str) -> Option<(Role, usize)> {
    let (word, number) = name.split_once('-')?;
    Some((
        [Role::Work, Role::Gate, Role::Confined, Role::Base, Role::Layer]
            .into_iter()
            .find(|role| role.word() == word)?,
        number.parse().ok()?,
    ))
}
