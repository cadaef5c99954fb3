//! The pool's disk space: measuring it cheaply, and freeing it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::Pool;
use super::slot::{Slot, SlotState};
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::warm::Value;
use crate::worktree;

/// At most one part in so many of the time goes to measuring a folder again.
const PATIENCE: u32 = 100;

/// The size of a repository's pool.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PoolUsage {
    /// Its folder.
    #[serde(serialize_with = "crate::path::lossy")]
    pub path: PathBuf,
    /// How many slots it has, bases included.
    pub slots: usize,
    /// How many of them are leased.
    pub busy: usize,
    /// How many folders in its `kept/` hold work that could not be saved to a ref.
    pub kept: usize,
    /// The disk space of its slots, build caches and dependencies. A large slot is measured again
    /// only now and then.
    pub bytes: u64,
    /// The configured `max_size`, in bytes.
    pub max_bytes: Option<u64>,
}

/// The last measurement of a folder, which is kept in that folder.
#[derive(Serialize, Deserialize)]
struct Measurement {
    bytes: u64,
    at: SystemTime,
    took: Duration,
}

/// Something in the pool that can be made again.
struct Item {
    dir: PathBuf,
    /// It is `None` for dependencies.
    slot: Option<Slot>,
    last_used: SystemTime,
}

impl Pool {
    pub fn usage(&self) -> PoolUsage {
        let slots = self.slots();
        let is_busy = |slot: &&Slot| slot.owner().is_some_and(|it| it.state != SlotState::Idle);
        PoolUsage {
            path: self.root.clone(),
            slots: slots.len(),
            busy: slots.iter().filter(is_busy).count(),
            kept: fs::list(&self.root.join("kept")).len(),
            bytes: self.items().iter().map(Item::bytes).sum(),
            max_bytes: self.settings.max_size.map(|size| size.as_u64()),
        }
    }

    /// Removes what is idle, least recently used first, until the pool is within its limits.
    pub(super) fn evict(&self) -> Result<()> {
        let items = self.items();
        let max_bytes = self.settings.max_size.map(|size| size.as_u64());
        let mut slots = items.iter().filter(|item| item.slot.is_some()).count();
        let sizes: Vec<_> =
            items.iter().map(|item| max_bytes.map_or(0, |_| item.bytes())).collect();
        let mut bytes: u64 = sizes.iter().sum();
        for (item, size) in items.iter().zip(sizes) {
            let is_excess = max_bytes.is_some_and(|max| bytes > max)
                || item.slot.is_some() && slots > self.settings.max_slots;
            if is_excess && self.remove_if_idle(item, false)? {
                (slots, bytes) = (slots - usize::from(item.slot.is_some()), bytes - size);
            }
        }
        // A base that is never idle would otherwise keep a build cache of any size.
        for base in items.iter().filter_map(|item| item.slot.as_ref()).filter(|it| it.is_in_use()) {
            max_bytes
                .filter(|max| bytes > *max)
                .map(|max| self.drop_cache_over(base, max))
                .transpose()?;
        }
        Ok(())
    }

    /// Removes all that is idle, or in a `dry_run` only finds it. Returns each folder with its size.
    pub fn clear(&self, dry_run: bool) -> Result<Vec<(PathBuf, u64)>> {
        let mut removed = Vec::new();
        for item in self.items() {
            let size = fs::disk_use(&item.dir);
            removed.extend(self.remove_if_idle(&item, dry_run)?.then_some((item.dir, size)));
        }
        Ok(removed)
    }

    /// The least recently used comes first.
    fn items(&self) -> Vec<Item> {
        let item = |dir: PathBuf, record: PathBuf, slot| {
            Some(Item { last_used: record.metadata().ok()?.modified().ok()?, dir, slot })
        };
        let slots = self
            .slots()
            .into_iter()
            .filter_map(|it| item(it.dir.clone(), it.owner_file(), Some(it)));
        let setups = self.dependency_store().by_last_use().into_iter();
        let setups = setups.map(|(dir, last_used)| Item { dir, slot: None, last_used });
        let mut items: Vec<_> = slots.chain(setups).collect();
        items.sort_by_key(|item| item.last_used);
        items
    }

    fn remove_if_idle(&self, item: &Item, dry_run: bool) -> Result<bool> {
        let Some(slot) = &item.slot else {
            return if dry_run {
                Ok(!Value::is_held(&item.dir))
            } else {
                Value::remove(&item.dir, &self.trash())
            };
        };
        let Some(_lock) = Lock::try_acquire(&slot.lock_path)? else { return Ok(false) };
        if slot.is_in_use() || slot.owner().is_none_or(|it| it.state != SlotState::Idle) {
            return Ok(false);
        }
        if !dry_run {
            let scratch = self.site.scratch(slot.registration.name());
            self.site.repo.unregister(&slot.registration, &scratch)?;
            worktree::discard(&item.dir, &self.trash())?;
        }
        Ok(true)
    }
}

impl Item {
    fn bytes(&self) -> u64 {
        let is_idle = self
            .slot
            .as_ref()
            .is_none_or(|it| it.owner().is_some_and(|it| it.state == SlotState::Idle));
        let is_current = |known: &Measurement| {
            is_idle && known.at > self.last_used
                || known.took > Duration::from_millis(10)
                    && known.at.elapsed().is_ok_and(|age| age < known.took * PATIENCE)
        };
        let file = self.dir.join("size.json");
        fs::read_json(&file).filter(is_current).unwrap_or_else(|| measure(&self.dir, &file)).bytes
    }
}

fn measure(dir: &Path, file: &Path) -> Measurement {
    let at = SystemTime::now();
    let started = Instant::now();
    let measurement = Measurement { bytes: fs::disk_use(dir), at, took: started.elapsed() };
    // It is only a cache, and nobody holds a lock for it.
    let _ = serde_json::to_vec(&measurement).map(|json| std::fs::write(file, json));
    measurement
}
