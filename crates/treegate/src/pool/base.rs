//! Bases: the checkouts that layered slots share.
//!
//! A base is a slot that holds sources only, and in which nothing runs. It does not change while a
//! job has it. Its record names the [`Stack`] that new jobs start from.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::plain::{bring_to, copy_users_builds};
use super::slot::{Slot, SlotState};
use super::{Lease, Pool, Preparation, Role};
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::git::{Difference, Mode};
use crate::ids::{RunId, TreeId, key_of};
use crate::path::RepoPath;
use crate::snapshot::{Mirror, Spare};
use crate::warm::{Checked, Stack, Value};

/// An idle base is prepared again when so many files differ from those in its index.
const MAX_DRIFT: usize = 4000;

/// While this is missing, nothing is known of the base.
#[derive(Serialize, Deserialize)]
struct Record {
    checked: Checked,
    /// Stands for all that went into it but the tree.
    key: String,
    /// The tree that it was prepared with, which its index has.
    prepared: TreeId,
    shared: Stack,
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
    /// A base that is close to the user's own files. One is prepared if there is none.
    pub(super) fn use_base(&self, run: &RunId, with: &Preparation<'_>) -> Result<Base> {
        let repo = &self.site.repo;
        let tree = with.visible(repo, &with.own.tree)?;
        let key = key_of(&(
            self.generation(),
            &with.extras.settings.keep,
            repo.conversion_key(),
            &repo.work_tree,
        ));
        let own_bases =
            || self.slots().into_iter().filter(|it| it.role == Role::Base && self.suits(it));
        let find = || {
            let mut bases = own_bases().filter(|it| it.record().is_some_and(|it| it.key == key));
            bases.find_map(|slot| self.join(slot, &key, &tree, with).transpose()).transpose()
        };
        if let Some(base) = find()? {
            return Ok(base);
        }
        let _one_at_a_time =
            Lock::acquire_unless(&self.site.lock_path("bases"), &mut || with.cancel.check())?;
        if let Some(base) = find()? {
            return Ok(base);
        }
        let mut slots = own_bases().chain((0..).map(|number| Slot::new(self, Role::Base, number)));
        loop {
            let Some(slot) = slots.find(|slot| self.suits(slot) && !slot.is_in_use()) else {
                continue;
            };
            let lock = Lock::acquire_unless(&slot.lock_path, &mut || with.cancel.check())?;
            if !slot.is_in_use()
                && let Some(mut lease) = self.lease_with(slot.clone(), lock, run)?
            {
                let record =
                    lease.or_start_over(with, |lease| prepare_base(lease, &key, &tree, with))?;
                // The hold is taken before the lease ends, which could otherwise evict the base.
                return self.hold(slot, record);
            }
        }
    }

    /// `None` if the base is damaged, or cannot be brought to `tree` by a layer.
    fn join(
        &self,
        slot: Slot,
        key: &str,
        tree: &TreeId,
        with: &Preparation<'_>,
    ) -> Result<Option<Base>> {
        let repo = &self.site.repo;
        let _lock = Lock::acquire_unless(&slot.lock_path, &mut || with.cancel.check())?;
        let Some(mut record) = slot.held_record(key) else { return Ok(None) };
        // `git gc` may have taken either tree.
        let (Ok(drift), true) = (
            repo.diff(Some(&record.prepared), tree),
            repo.has_object(&record.shared.build.tree.0)?,
        ) else {
            return Ok(None);
        };
        let is_there = slot.dir.join("index").is_file() && slot.dir.join("tree/.git").is_dir();
        if !is_there || !fit_in_a_layer(&drift) || drift.len() > MAX_DRIFT && !slot.is_in_use() {
            return Ok(None);
        }
        if record.checked.is_due() {
            let mut mirror = Mirror::open(repo, &slot.registration.root, &slot.dir);
            let is_whole = mirror.altered().is_ok_and(|it| it.is_empty());
            if !is_whole || !mirror.last_scan().others.is_empty() {
                return Ok(None);
            }
            record.checked = Checked::now();
            fs::replace_json(&slot.record_file(), &record)?;
        }
        self.hold(slot, record).map(Some)
    }

    /// The caller has the base's lock.
    fn hold(&self, slot: Slot, record: Record) -> Result<Base> {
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

/// Brings an idle base to `tree`. It keeps its build cache, if that is whole.
fn prepare_base(
    lease: &mut Lease,
    key: &str,
    tree: &TreeId,
    with: &Preparation<'_>,
) -> Result<Record> {
    let repo = lease.pool.site.repo.clone();
    let earlier = lease.slot.held_record(key).map(|it| it.shared);
    fs::remove_file(&lease.slot.record_file())?;
    let is_new = earlier.is_none();
    let mut stack = earlier.unwrap_or_else(|| Stack::empty(lease.dir(), tree));
    stack.build.newest.next_second().arrives();
    let mut update = stack.move_build_and_wait(&repo, tree)?;
    // The base's own copies of these are older than what the cache may have been built from.
    update.stale.extend(stack.take_sources()?);
    lease.mount_at_checkout();
    lease.owner.seen_at = Some(RepoPath::from_path(&repo.work_tree));
    bring_to(lease, &with.own.commit(&repo)?, update, &|_| Spare::No, with)?;
    ["cache", "layers", "users"]
        .iter()
        .try_for_each(|old| fs::remove_all(&lease.dir().join(old)))?;
    if is_new {
        stack.start_cache(|dir| copy_users_builds(lease, dir, with))?;
    }
    let record =
        Record { checked: Checked::now(), key: key.into(), prepared: tree.clone(), shared: stack };
    fs::replace_json(&lease.slot.record_file(), &record).map(|()| record)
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

    fn record(&self) -> Option<Record> {
        fs::read_json(&self.record_file())
    }

    /// The record with a hold on its layers, if it has that `key` and they are whole.
    fn held_record(&self, key: &str) -> Option<Record> {
        let record = self.record().filter(|it| it.key == key)?;
        let shared = record.shared.held(&self.dir).ok()?;
        shared.is_whole(record.checked.is_due()).then_some(Record { shared, ..record })
    }

    fn record_file(&self) -> PathBuf {
        self.dir.join("stack.json")
    }
}
