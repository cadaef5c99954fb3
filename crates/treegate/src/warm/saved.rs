//! The build cache of a plain slot that may serve any run.
//!
//! Gates build in the slot itself, so it has a second copy. Whatever the gates of a change that does
//! not land have written is noticed by its stamp, and put back from there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Build, Checked};
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{self, CopyRules, Dir};
use crate::path::RepoPath;
use crate::snapshot::{Contents, Inventory, Tally, cache, copy_over};

#[derive(Serialize, Deserialize)]
pub(crate) struct Saved {
    pub build: Build,
    /// The stamps at which the slot's files are known to equal the saved ones.
    inventory: Inventory,
    tally: Tally,
    checked: Checked,
}

impl Saved {
    /// Where the slot in the folder `slot` has the second copy. It is laid out as the slot is.
    pub fn dir(slot: &Path) -> PathBuf {
        slot.join("saved")
    }

    /// It is `None` if there is none that is whole.
    pub fn load(slot: &Path) -> Option<Self> {
        let (saved, _) = cache::load::<Self>(&file(slot))?;
        if !saved.checked.is_due() {
            return Dir::open(&Self::dir(slot)).is_ok().then_some(saved);
        }
        (Contents::of(&Self::dir(slot)).ok()?.tally() == saved.tally).then_some(())?;
        Self::write(slot, saved.build, saved.inventory).ok()
    }

    pub fn forget(slot: &Path) -> Result<()> {
        fs::remove_file(&file(slot))
    }

    /// Starts afresh, with the build cache that `fill` puts in the folder that it is given.
    pub fn start(slot: &Path, fill: impl FnOnce(&Path) -> Result<Build>) -> Result<Self> {
        let dir = Self::dir(slot);
        Self::forget(slot)?;
        fs::remove_all(&dir).and_then(|()| fs::own_dir(&dir.join("tree")))?;
        let build = fill(&dir)?;
        // These stamps are not the slot's, so all of it will be copied there.
        let inventory = Contents::at(&dir, &build.folders, &|_| false)?.inventory();
        Self::write(slot, build, inventory)
    }

    /// Makes these `folders` of the slot what they are in the second copy.
    pub fn restore(
        mut self,
        slot: &Path,
        folders: &BTreeSet<RepoPath>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let look = || Contents::at(slot, folders, &|_| false).map(Contents::inventory);
        let wrong = self.inventory.take_within(folders).differences(&look()?);
        if wrong.is_empty() {
            return Ok(());
        }
        for path in &wrong {
            copy_over(&Self::dir(slot), slot, path, &CopyRules::exact(cancel))?;
        }
        self.inventory.add(look()?);
        fs::settle(&slot.join("clock"))?;
        cache::save(&file(slot), &self).map(drop)
    }

    /// Makes the second copy equal to the `build` cache that the slot has now.
    pub fn update(slot: &Path, build: Build) -> Result<()> {
        let empty = || Self::start(slot, |_| Ok(Build::empty(&build.tree)));
        let known = Self::load(slot).map_or_else(empty, Ok)?.inventory;
        Self::forget(slot)?;
        let now = Contents::at(slot, &build.folders, &|_| false)?.inventory();
        let cancel = CancelToken::default();
        for path in known.differences(&now) {
            copy_over(slot, &Self::dir(slot), &path, &CopyRules::exact(&cancel))?;
        }
        Self::write(slot, build, now).map(drop)
    }

    fn write(slot: &Path, build: Build, inventory: Inventory) -> Result<Self> {
        fs::settle(&slot.join("clock"))?;
        let tally = Contents::of(&Self::dir(slot))?.tally();
        let saved = Self { build, inventory, tally, checked: Checked::now() };
        cache::save(&file(slot), &saved).map(|_| saved)
    }
}

fn file(slot: &Path) -> PathBuf {
    slot.join("saved-record")
}
