//! Bases: the checkouts that layered slots share.
//!
//! A base is a slot that holds sources only, and in which nothing runs. It does not change while a
//! job has it. Its record names the [`Stack`] that new jobs start from.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::slot::{Slot, SlotState};
use super::{Pool, Role};
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::git::{Difference, Mode};
use crate::ids::{RunId, TreeId};
use crate::warm::{Checked, Stack, Value};

/// While this is missing, nothing is known of the base.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub checked: Checked,
    /// Stands for all that went into it but the tree.
    pub key: String,
    /// The tree that it was prepared with, which its index has.
    pub prepared: TreeId,
    pub shared: Stack,
}

/// A job's hold on a base, with the job's own stack on it.
#[derive(Clone)]
pub(super) struct Base {
    pub stack: Stack,
    pub prepared: TreeId,
    /// The layers of the shared stack that this one has started from.
    began_with: Vec<RunId>,
    /// It comes last, so that the layers are free by the time that it tidies up.
    hold: Arc<Hold>,
}

struct Hold {
    pool: Pool,
    slot: Slot,
    in_use: Lock,
}

/// Whether the `differences` change nothing but their own files. Attributes change how others are
/// written, and a submodule has a checkout of its own.
pub(super) fn fit_in_a_layer(differences: &[Difference]) -> bool {
    !differences.iter().any(|it| it.path.is_attributes() || it.involves(Mode::Submodule))
}

impl Pool {
    /// The caller has the base's lock.
    pub(super) fn hold(&self, slot: Slot, record: Record) -> Result<Base> {
        let in_use = Lock::share(&slot.dir.join("in-use"))?;
        let hold = Hold { pool: self.clone(), slot, in_use }.into();
        Ok(Base {
            began_with: record.shared.ids(),
            stack: record.shared,
            prepared: record.prepared,
            hold,
        })
    }

    /// Removes the layers of a base that nobody needs. The caller has its lock.
    fn drop_free_layers(&self, base: &Slot) -> Result<()> {
        let free = Stack::free_layers(&base.dir, base.record().map(|it| it.shared).as_ref());
        // A dead worker's files are yet to be saved, which takes the layers beneath them.
        let is_unsaved = |slot: &Slot| {
            let state =
                (slot.role == Role::Layer).then(|| slot.owner()).flatten().map(|it| it.state);
            matches!(state, Some(SlotState::Working { run, .. }) if !self.site.is_alive(&run))
        };
        if free.is_empty() || self.slots().iter().any(is_unsaved) {
            return Ok(());
        }
        free.iter().try_for_each(|dir| Value::remove(dir, &self.trash()).map(drop))
    }

    /// Has new jobs start without the build cache of `base`, if that alone has over so many `bytes`.
    /// It then goes with its last user.
    pub(super) fn drop_cache_over(&self, base: &Slot, bytes: u64) -> Result<()> {
        let Some(_lock) = Lock::try_acquire(&base.lock_path)? else { return Ok(()) };
        let Some(mut record) = base.record().filter(|it| it.shared.weight().bytes > bytes) else {
            return Ok(());
        };
        record.shared.drop_cache();
        fs::replace_json(&base.record_file(), &record)?;
        self.drop_free_layers(base)
    }
}

impl Base {
    pub fn dir(&self) -> &Path {
        &self.hold.slot.dir
    }

    /// Whether the two are on the same base, which then cannot have been prepared again in between.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.dir() == other.dir()
    }

    /// Makes its stack the one that new jobs start from. If another has become that since this one
    /// began, it takes the place of that only if it has built about as much.
    pub fn share(&mut self) -> Result<()> {
        let slot = &self.hold.slot;
        let _lock = Lock::acquire(&slot.lock_path)?;
        let Some(record) = slot.record() else { return Ok(()) };
        if record.shared.ids() == self.began_with
            || self.stack.weight().names * 2 >= record.shared.weight().names
        {
            fs::replace_json(
                &slot.record_file(),
                &Record { shared: self.stack.clone(), ..record },
            )?;
            self.began_with = self.stack.ids();
        }
        Ok(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Self { pool, slot, in_use } = self;
        // What is left now is tidied by the next job.
        if let Ok(_lock) = Lock::acquire(&slot.lock_path) {
            let _ = pool.drop_free_layers(slot);
            // The pool drops what has not been used for longest.
            let _ = std::fs::File::open(slot.owner_file())
                .and_then(|it| it.set_modified(SystemTime::now()));
        }
        let _ = in_use.release().and_then(|()| pool.evict());
    }
}

impl Slot {
    /// Whether a job has this base.
    pub(super) fn is_in_use(&self) -> bool {
        self.role == Role::Base && Lock::is_shared(&self.dir.join("in-use"))
    }

    pub(super) fn record(&self) -> Option<Record> {
        fs::read_json(&self.record_file())
    }

    /// The record with a hold on its layers, if it has that `key` and they are whole.
    pub(super) fn held_record(&self, key: &str) -> Option<Record> {
        let record = self.record().filter(|it| it.key == key)?;
        let shared = record.shared.held(&self.dir).ok()?;
        shared.is_whole(record.checked.is_due()).then_some(Record { shared, ..record })
    }

    pub(super) fn record_file(&self) -> PathBuf {
        self.dir.join("stack.json")
    }
}
