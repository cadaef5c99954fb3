//! The objects in the work store that no confined command may read: the user's ignored files, such as a saved `.env`.
//!
//! They are in a folder of their own, which the store borrows from. So git finds them as it does any
//! other, and a sandbox can leave that one folder out. If a run's work has the same content, the store
//! takes a copy, as it does of all that it borrows.

use std::collections::{BTreeMap, HashSet};

use super::loose::{loose_file, loose_files};
use super::store::PRIVATE_OBJECTS;
use super::{Entry, Repo};
use crate::error::{Context, Result};
use crate::fs;
use crate::path::RepoPath;

impl Repo {
    /// Calls `save`, which stores ignored files and puts them in a ref. Of the entries that it returns, those
    /// that are new to the store then become private.
    pub fn saving_privately(
        &self,
        save: impl FnOnce() -> Result<BTreeMap<RepoPath, Entry>>,
    ) -> Result<()> {
        let Some(objects) = self.store.as_ref().map(|it| it.objects()) else {
            return save().map(drop);
        };
        let known: HashSet<_> = loose_files(&objects).into_iter().collect();
        let mut new: HashSet<_> = save()?.into_values().map(|it| it.id).collect();
        new.retain(|id| {
            !known.contains(&loose_file(&objects, id)) && loose_file(&objects, id).exists()
        });
        if new.is_empty() {
            return Ok(());
        }
        let private = objects.join(PRIVATE_OBJECTS);
        fs::own_dir(&private)?;
        self.with_store()?;
        let mut folders = vec![objects.clone(), private.clone()];
        let mut originals = Vec::new();
        // Each has its new name safely before it loses the old one.
        for id in new {
            let [from, to] = [&objects, &private].map(|it| loose_file(it, &id));
            let folder = to.with_file_name("");
            fs::own_dir(&folder)?;
            if !to.exists() {
                std::fs::hard_link(&from, &to).at("write", &to)?;
            }
            folders.push(folder);
            originals.push(from);
        }
        fs::sync_all(&folders)?;
        originals.iter().try_for_each(|it| fs::remove_file(it))
    }
}
