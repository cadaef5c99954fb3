//! The watched mirrors of idle slots, kept from one lease to the next, so that a process examines
//! every file of a slot once and not for each step.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::slot::{Owner, Slot};
use super::{Pool, Role, SlotState};
use crate::ids::RunId;
use crate::snapshot::Mirror;

/// A slot's mirror, with the id of the slot's last lease. After another lease it is out of date.
type KeptMirror = Arc<Mutex<Option<(Option<RunId>, Mirror)>>>;

#[derive(Default)]
pub(crate) struct IdleMirrors(Mutex<HashMap<PathBuf, KeptMirror>>);

impl Pool {
    /// Starts to examine the slot that each of `roles` would get next, one after the other. It takes
    /// no lease, which would send another run to check out a new slot meanwhile.
    pub fn look_ahead(&self, roles: Vec<Role>) {
        let pool = self.clone();
        let look = move || {
            for role in roles {
                let slots =
                    pool.slots().into_iter().filter(|slot| slot.role == role && pool.suits(slot));
                let idle = |slot: Slot| {
                    Some((slot.owner().filter(|it| it.state == SlotState::Idle)?, slot))
                };
                let Some((owner, slot)) = slots.filter_map(idle).next() else { continue };
                let place = pool.place(&slot);
                let mut place = place.lock().unwrap_or_else(PoisonError::into_inner);
                let is_current = slot.owner().is_some_and(|now| now.lease == owner.lease);
                if is_current && place.as_ref().is_none_or(|(lease, _)| *lease != owner.lease) {
                    *place = None;
                    let mut mirror = pool.open_mirror(&slot);
                    *place = mirror.survey().then_some((owner.lease, mirror));
                }
            }
        };
        let _ = std::thread::Builder::new().spawn(look);
    }

    /// The mirror of a slot whose lock is held. It waits for a look ahead that is under way.
    pub(super) fn take_mirror(&self, slot: &Slot, owner: &Owner) -> Mirror {
        let kept = self.place(slot).lock().unwrap_or_else(PoisonError::into_inner).take();
        let current =
            kept.filter(|(lease, _)| *lease == owner.lease && owner.state == SlotState::Idle);
        current.map_or_else(|| self.open_mirror(slot), |(_, mirror)| mirror)
    }

    pub(super) fn keep_mirror(&self, slot: &Slot, owner: &Owner, mirror: Option<Mirror>) {
        *self.place(slot).lock().unwrap_or_else(PoisonError::into_inner) =
            mirror.map(|mirror| (owner.lease.clone(), mirror));
    }

    pub(super) fn forget_mirror(&self, slot: &Slot) {
        *self.place(slot).lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn open_mirror(&self, slot: &Slot) -> Mirror {
        let mirror = Mirror::open(&self.site.repo, &slot.registration.root, &slot.dir);
        mirror.watched(self.site.locks(), slot.role != Role::Work)
    }

    fn place(&self, slot: &Slot) -> KeptMirror {
        let mut places = self.idle_mirrors.0.lock().unwrap_or_else(PoisonError::into_inner);
        places.entry(slot.dir.clone()).or_default().clone()
    }
}
