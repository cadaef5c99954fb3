//! Looking after the pool: what dead runs left, its size limit, and pools whose repository is gone.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::slot::{Owner, Slot, SlotState, parse_name};
use super::{Label, Lease, Pool};
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::git::Registration;
use crate::ids::RunId;
use crate::site::Site;

/// How long a folder may be without an owner record before it is taken for a remnant.
const GRACE: Duration = Duration::from_secs(5 * 60);

/// Whether treegate registered this worktree as a slot.
pub(crate) fn is_slot(registration: &Registration) -> bool {
    let name = registration.name().strip_prefix("treegate-").and_then(|rest| rest.split_once('-'));
    name.is_some_and(|(key, slot)| {
        key.len() == 8
            && key.bytes().all(|byte| byte.is_ascii_hexdigit())
            && parse_name(slot).is_some()
    })
}

impl Pool {
    /// The slots that dead runs left, here or in a pool that was configured before, each with its
    /// lock held. The registrations of all other slots that are not in use are removed on the way.
    pub fn abandoned(&self) -> Result<Vec<Lease>> {
        let own_label = Label::of(&self.site);
        let path_in =
            |file| std::fs::read(file).ok().map(|it| PathBuf::from(OsString::from_vec(it)));
        let mut roots: BTreeSet<_> =
            fs::list(&self.known_pools()).into_iter().filter_map(path_in).collect();
        for registration in self.site.repo.linked_worktrees().into_iter().filter(is_slot) {
            let root = registration.root.ancestors().nth(2).unwrap_or(Path::new("")).to_owned();
            registration.remove_empty_index();
            // In a shared repository, another user's pool is theirs to look after.
            if root.read_dir().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
                && registration.is_whole()
            {
                continue;
            }
            if let Some(_lock) = Lock::try_acquire(&self.site.lock_path(registration.name()))? {
                let owner = fs::read_json::<Owner>(&registration.root.with_file_name("owner.json"));
                let has_work =
                    owner.is_some_and(|it| matches!(it.state, SlotState::Working { .. }));
                let is_ours = Label::at(&root).as_ref() == Some(&own_label);
                if !(has_work && is_ours && registration.is_whole() && registration.root.exists()) {
                    let scratch = self.site.scratch(registration.name());
                    self.site.repo.unregister(&registration, &scratch)?;
                }
            }
            roots.insert(root);
        }
        // A repository that was moved may have left a killed run's work in its old pool.
        let was_ours = |label: Label| {
            label == own_label
                || label.id == own_label.id && Site::id_at(label.common_dir.as_ref()).is_none()
        };
        roots.retain(|root| Label::at(root).is_some_and(was_ours));
        roots.insert(self.root.clone());

        let mut leases = Vec::new();
        for pool in roots.into_iter().map(|root| Self { root, ..self.clone() }) {
            if fs::Dir::open(&pool.root).is_ok() {
                for slot in pool.slots() {
                    leases.extend(pool.claim_if_abandoned(slot)?);
                }
            }
        }
        Ok(leases)
    }

    fn claim_if_abandoned(&self, slot: Slot) -> Result<Option<Lease>> {
        let patience = match slot.owner().map(|owner| owner.state) {
            Some(SlotState::Idle) => return Ok(None),
            Some(
                SlotState::Preparing(run) | SlotState::InUse(run) | SlotState::Working { run, .. },
            ) => {
                // A dead run's reaper holds the lock until the last of its processes is gone.
                if self.site.is_alive(&run) { return Ok(None) } else { Duration::from_secs(2) }
            }
            None if age(&slot.dir) < GRACE => return Ok(None),
            None => Duration::ZERO,
        };
        let leased_again = || {
            slot.owner()
                .and_then(|owner| owner.state.run().cloned())
                .is_none_or(|run| self.site.is_alive(&run))
        };
        let started = std::time::Instant::now();
        let lock = loop {
            match Lock::try_acquire(&slot.lock_path)? {
                Some(lock) => break lock,
                None if started.elapsed() >= patience || leased_again() => return Ok(None),
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        match slot.owner() {
            Some(owner) if owner.state == SlotState::Idle => Ok(None),
            Some(owner) => Ok(Some(Lease::new(self, slot, lock, owner))),
            None if age(&slot.dir) < GRACE => Ok(None),
            None => {
                // Nothing says what its files are worth, so they are kept.
                let mut lease = Lease::new(self, slot, lock, Owner::new());
                if lease.path().exists() {
                    lease.set_aside(&RunId::random())?;
                } else {
                    let _ = std::fs::remove_dir(lease.dir());
                }
                Ok(None)
            }
        }
    }

    /// What can go: this pool's trash, and the pools beside it whose repositories are gone, unless
    /// they hold unsaved work.
    pub fn garbage(&self) -> Vec<PathBuf> {
        let is_orphan = |root: &PathBuf| {
            let Some(label) = Label::at(root).filter(|_| fs::Dir::open(root).is_ok()) else {
                return false;
            };
            let working = |dir: &PathBuf| {
                fs::read_json::<Owner>(&dir.join("owner.json"))
                    .is_some_and(|owner| matches!(owner.state, SlotState::Working { .. }))
            };
            Site::id_at(label.common_dir.as_ref()) != Some(label.id)
                && *root != self.root
                && fs::list(&root.join("kept")).is_empty()
                && !fs::list(root).iter().any(working)
        };
        let pools = self.root.parent().map(fs::list).unwrap_or_default();
        pools.into_iter().filter(is_orphan).chain(fs::list(&self.trash())).collect()
    }
}

fn age(path: &Path) -> Duration {
    path.metadata()
        .and_then(|it| it.modified())
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
}
