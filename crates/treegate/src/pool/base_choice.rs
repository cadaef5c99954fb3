//! Finding a base that suits a job, or preparing one.

use super::base::{Base, Record, fit_in_a_layer};
use super::plain::{bring_to, copy_users_builds};
use super::slot::Slot;
use super::{Lease, Pool, Preparation, Role};
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::ids::{RunId, TreeId, key_of};
use crate::path::RepoPath;
use crate::snapshot::{Mirror, Spare};
use crate::warm::{Checked, Stack};

/// An idle base is prepared again when so many files differ from those in its index.
const MAX_DRIFT: usize = 4000;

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
