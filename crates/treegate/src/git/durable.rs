//! Making objects and refs survive a power cut, which git does not do by default.
//!
//! 1. An object's bytes are synced before it gets its name: by git, which is told to with
//!    `core.fsync`, and by `loose`. So a cut can lose an object, but never leave an empty one.
//! 2. Before anything refers to objects, [`Repo::sync_objects`] syncs their names. It also syncs
//!    the new objects of other programs, since a commit of treegate's may build on them.
//! 3. A ref is synced before it is renamed into place, and its folders afterwards.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::loose::loose_folders;
use super::{RefName, Repo};
use crate::error::Result;
use crate::fs::{self, Stat, Time};
use crate::ids::CommitId;

impl Repo {
    /// Points one of treegate's own refs at `commit`, durably.
    pub fn keep(&self, name: &RefName, commit: &CommitId) -> Result<()> {
        if let Some(store) = self.store_of(name) {
            self.take_in(commit)?;
            self.sync_objects()?;
            store.write_ref(name, commit)?;
        } else {
            self.hand_out(commit, None)?;
            self.sync_objects()?;
            let set = || {
                let git = self.git("update-ref").without_store();
                git.args(["--no-deref", &name.0, commit.as_str()]).run()
            };
            // Only one process writes to each of these refs, so whatever is in its way was left by a crash.
            set().or_else(|error| if self.clear_own_ref(name)? { set() } else { Err(error) })?;
        }
        fs::sync_all(&self.ref_files(name))
    }

    /// Syncs the loose objects that are new since any process last did so, and their folders.
    pub fn sync_objects(&self) -> Result<()> {
        let now = Time::now();
        fs::fault::point("sync", &self.users_objects())?;
        let _unarmed = fs::fault::pause();
        let mark = fs::open_shared(&self.sync_mark_file()).ok();
        let mut bytes = [0; 8];
        mark.as_ref().map(|mark| mark.read_exact_at(&mut bytes, 0));
        let last = Some(Time::from_bytes(bytes)).filter(|last| *last <= now).unwrap_or_default();
        let is_new = |path: &PathBuf| Stat::of(path).is_some_and(|it| !it.stamp.is_settled(last));

        let mut paths = Vec::new();
        for objects in self.object_folders() {
            let folders: Vec<_> = loose_folders(&objects).into_iter().filter(is_new).collect();
            paths.extend(folders.iter().flat_map(|it| fs::list(it)).filter(is_new));
            paths.extend(folders);
            // Git syncs a pack by default, but not its name.
            paths.extend([objects.join("pack"), objects].into_iter().filter(is_new));
        }
        fs::sync_all(&paths)?;
        // The mark only saves work, so it need not be written, let alone synced.
        mark.map(|mark| mark.write_all_at(&now.to_bytes(), 0));
        Ok(())
    }

    /// The files and folders to sync after `name` has moved.
    pub fn ref_files(&self, name: &RefName) -> Vec<PathBuf> {
        if self.uses_reftable() && self.store_of(name).is_none() {
            let folders = [self.common_dir.join("reftable"), self.git_dir.join("reftable")];
            return folders
                .iter()
                .flat_map(|folder| fs::list(folder))
                .chain(folders.clone())
                .collect();
        }
        let file = self.ref_file(name);
        file.ancestors().take(name.0.split('/').count().max(2)).map(PathBuf::from).collect()
    }

    /// It holds the time at which objects were last synced.
    fn sync_mark_file(&self) -> PathBuf {
        self.common_dir.join("treegate/objects-synced")
    }
}
