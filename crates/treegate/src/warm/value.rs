//! Folders that are written once, are never changed afterwards, and stay while anyone holds them.
//! Dependencies and layers are such values.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::fs::{self, Lock};
use crate::ids::RunId;
use crate::worktree;

/// So that files which a cache cleaner has taken are noticed.
const CHECK_EVERY: Duration = Duration::from_secs(60 * 60);

/// A hold on one such folder.
#[derive(Clone)]
pub(crate) struct Value {
    pub id: RunId,
    pub dir: PathBuf,
    _share: Arc<Lock>,
}

/// When stored files were last found to be whole.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Checked {
    at: SystemTime,
    boot: String,
}

impl Value {
    /// A new, empty one in the folder `store`.
    pub fn create(store: &Path) -> Result<Self> {
        fs::own_dir(store)?;
        let value = Self::hold(store, &RunId::random())?;
        fs::own_dir(&value.dir).map(|()| value)
    }

    /// Its folder may have gone already, but it does not go afterwards.
    pub fn hold(store: &Path, id: &RunId) -> Result<Self> {
        let dir = store.join(id.as_str());
        let share = Lock::share(&dir.with_extension("lock"))?;
        Ok(Self { id: id.clone(), dir, _share: share.into() })
    }

    /// The folders of the values in `store`.
    pub fn all(store: &Path) -> Vec<PathBuf> {
        let mut dirs: Vec<_> = fs::list(store).iter().map(|it| it.with_extension("")).collect();
        dirs.dedup();
        dirs
    }

    pub fn is_held(dir: &Path) -> bool {
        Lock::is_shared(&dir.with_extension("lock"))
    }

    /// Returns `false`, and leaves it, if anyone holds it.
    pub fn remove(dir: &Path, trash: &Path) -> Result<bool> {
        let Some(lock) = Lock::try_acquire(&dir.with_extension("lock"))? else { return Ok(false) };
        worktree::discard(dir, trash)?;
        lock.remove().map(|()| true)
    }
}

impl Checked {
    pub fn now() -> Self {
        Self { at: SystemTime::now(), boot: fs::boot_id() }
    }

    /// Whether it is time to look again. After a restart it always is, since a power cut may have
    /// emptied some files.
    pub fn is_due(&self) -> bool {
        self.boot != fs::boot_id() || !self.at.elapsed().is_ok_and(|age| age < CHECK_EVERY)
    }
}
