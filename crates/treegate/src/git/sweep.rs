//! Removing from the work store the objects that none of its refs needs.

use std::collections::HashSet;
use std::path::Path;
use std::time::SystemTime;

use bstr::ByteSlice;

use super::bases::ALL_BASES;
use super::loose::{loose_file, loose_files};
use super::store::PRIVATE_OBJECTS;
use super::{RefName, Repo};
use crate::error::{Error, Result};
use crate::fs::{self, Lock};
use crate::ids::ObjectId;

impl Repo {
    /// No run may be alive meanwhile, since its candidates are in no ref.
    pub fn sweep_store(&self) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        let began = SystemTime::now();
        let _lock = Lock::acquire(&store.lock_file())?;
        let names = self.refs(RefName::OWN)?;
        if names.is_empty() { self.delete_bases() } else { self.release_bases(store) }?;

        let mut tips = Vec::new();
        for name in &names {
            let unreadable =
                || Error::refused(format!("{name} cannot be read; run `treegate doctor`"));
            tips.push(store.read_ref(name).ok_or_else(unreadable)?);
        }
        let listed = self.walk_objects(&tips, &["--not", ALL_BASES])?;
        let needed: HashSet<_> = listed.lines().filter_map(ObjectId::parse).collect();
        let objects = store.objects();

        // A command that is no run may be writing objects at this moment.
        let is_old =
            |file: &Path| file.metadata().and_then(|it| it.modified()).is_ok_and(|it| it < began);
        for objects in [objects.join(PRIVATE_OBJECTS), objects] {
            let needed: HashSet<_> = needed.iter().map(|id| loose_file(&objects, id)).collect();
            for file in loose_files(&objects) {
                if !needed.contains(&file) && is_old(&file) {
                    fs::remove_file(&file)?;
                }
            }
        }
        for (index, packed) in store.packs(self.hash)? {
            if packed.is_disjoint(&needed) && is_old(&index.with_extension("pack")) {
                for extension in ["idx", "rev", "promisor", "pack"] {
                    fs::remove_file(&index.with_extension(extension))?;
                }
            }
        }
        Ok(())
    }
}
