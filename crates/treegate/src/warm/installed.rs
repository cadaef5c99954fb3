//! A plain slot's copy of its dependencies. Whatever is written there is noticed by its stamp, and undone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Dependencies;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs;
use crate::ids::RunId;
use crate::path::RepoPath;
use crate::snapshot::{Contents, Inventory, cache, copy_over};

#[derive(Serialize, Deserialize)]
pub(crate) struct Installed {
    id: RunId,
    /// The outermost files and folders.
    pub paths: BTreeSet<RepoPath>,
    /// The stamps at which its files are known to equal the value's.
    inventory: Inventory,
}

impl Installed {
    /// What the slot in the folder `slot` has.
    pub fn load(slot: &Path) -> Option<Self> {
        cache::load(&file(slot)).map(|(installed, _)| installed)
    }

    pub fn forget(slot: &Path) -> Result<()> {
        fs::remove_file(&file(slot))
    }

    /// A copy of which no file is there yet.
    pub fn none_of(dependencies: &Dependencies) -> Self {
        let paths = dependencies.record.paths.clone();
        Self { id: dependencies.id().clone(), paths, inventory: Inventory::default() }
    }

    pub fn is_of(&self, dependencies: &Dependencies) -> bool {
        self.id == *dependencies.id()
    }

    /// Makes the copy in `slot`, which commands find at `seen_at`, equal to the `dependencies`. Of what
    /// has been added to it, only that stays which `is_cache` picks.
    pub fn restore(
        mut self,
        dependencies: &Dependencies,
        (slot, seen_at): (&Path, &Path),
        is_cache: &(dyn Fn(&RepoPath) -> bool + Sync),
        cancel: &CancelToken,
    ) -> Result<()> {
        let root = slot.join("tree");
        let stays = |path: &RepoPath| is_cache(path) && !self.inventory.has(path);
        let now = Contents::at(&root, &self.paths, &stays)?.inventory();
        let mut wrong = self.inventory.differences(&now);
        wrong.extend(self.paths.iter().filter(|path| !self.inventory.has(path)).cloned());
        if wrong.is_empty() && file(slot).exists() {
            return Ok(());
        }
        for path in &wrong {
            let rules = dependencies.copy_rules(path, seen_at, cancel);
            copy_over(&dependencies.files(), &root, path, &rules)?;
        }
        self.inventory.take_within(&wrong);
        self.inventory.add(Contents::at(&root, &wrong, &|_| false)?.inventory());
        fs::settle(&slot.join("clock"))?;
        cache::save(&file(slot), &self).map(drop)
    }
}

fn file(slot: &Path) -> PathBuf {
    slot.join("installed")
}
