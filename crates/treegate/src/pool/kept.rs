//! Whose a build cache is.
//!
//! What gates have built is their run's own. It serves other runs only once it is shared, which is
//! when the gates have passed on the tip itself, or on a change that has then landed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::base::Base;
use super::{Pool, Role};
use crate::error::Result;
use crate::ids::{RunId, TreeId};
use crate::warm::{Outside, Saved};

/// The build cache that one run of a gate plan has left.
#[derive(Clone)]
pub(crate) struct Kept {
    pub(super) place: Whereabouts,
    pub judged: Judged,
}

#[derive(Clone)]
pub(super) enum Whereabouts {
    Layers(Box<Base>),
    /// In a plain slot, under this id, until another job gets that slot.
    Slot(RunId),
}

/// What the gates have judged, and with what result.
#[derive(Clone)]
pub(crate) struct Judged {
    pub tree: TreeId,
    pub has_passed: bool,
    /// True if the tree has other runs' changes too, which may never land.
    pub has_others: bool,
}

/// The place for a run's own build cache.
#[derive(Default)]
pub(crate) struct OwnBuild {
    kept: Mutex<Option<Kept>>,
    /// The place for what has landed on the private tip of the run's pipeline, if that has one.
    private: Option<Arc<OwnBuild>>,
}

impl OwnBuild {
    pub fn new(private: Option<Arc<Self>>) -> Self {
        Self { kept: Mutex::default(), private }
    }

    /// What the gates of the run's change start from, if they are to judge `tree`.
    pub fn for_change(&self, tree: &TreeId) -> Option<Kept> {
        let suits = |it: &Kept| !it.judged.has_others || it.judged.tree == *tree;
        self.kept().clone().filter(suits).or_else(|| self.for_tip())
    }

    /// What gates start from that must know nothing of the run's change.
    pub fn for_tip(&self) -> Option<Kept> {
        self.private.as_ref()?.kept().clone()
    }

    pub fn keep(&self, kept: Kept) {
        // The earlier one is dropped only after the lock, since that tidies the pool.
        let _earlier = self.kept().replace(kept);
    }

    /// For when the run's change has landed, which has made the target `tree`. With `is_private`, that
    /// is the private tip of a pipeline.
    pub fn has_landed(&self, pool: &Pool, run: &RunId, tree: &TreeId, is_private: bool) {
        let is_landed = |it: &Judged| it.has_passed && (!it.has_others || it.tree == *tree);
        let kept = self.kept().take();
        let Some(mut kept) = kept.filter(|it| is_landed(&it.judged)) else { return };
        kept.judged.has_others = false;
        match &self.private {
            _ if !is_private => pool.share(run, kept),
            Some(private) => private.keep(kept),
            None => {}
        }
    }

    fn kept(&self) -> MutexGuard<'_, Option<Kept>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Kept {
    /// Whether it has taken the place of whatever else its slot had.
    pub fn is_in_plain_slot(&self) -> bool {
        matches!(self.place, Whereabouts::Slot(_))
    }
}

/// What a gate's slot starts from, beside what all runs share.
#[derive(Default)]
pub(crate) struct Start<'a> {
    /// The build cache of the run's own earlier gates.
    pub own: Option<Kept>,
    /// The builds that its gates may have in `writable` folders.
    pub outside: Option<&'a Outside>,
    /// True if it is to get no build cache at all.
    pub has_no_cache: bool,
}

impl Start<'_> {
    pub(super) fn own_base(&self) -> Option<&Base> {
        match &self.own.as_ref()?.place {
            Whereabouts::Layers(base) => Some(base),
            Whereabouts::Slot(_) => None,
        }
    }

    /// Whether the build cache that a plain slot has under `id` is the one to start from.
    pub(super) fn is_own(&self, id: &RunId) -> bool {
        matches!(&self.own, Some(Kept { place: Whereabouts::Slot(own), .. }) if own == id)
    }
}

impl Pool {
    /// Makes `kept` the build cache that later runs start from. If that fails, they build more.
    pub fn share(&self, run: &RunId, kept: Kept) {
        let shared = match kept.place {
            Whereabouts::Layers(mut base) => base.share(),
            Whereabouts::Slot(id) => self.save_in_slot(run, &id),
        };
        if let Err(error) = shared {
            tracing::debug!("the build cache is not kept: {error}");
        }
    }

    fn save_in_slot(&self, run: &RunId, id: &RunId) -> Result<()> {
        let has_it = |slot: &super::Slot| {
            slot.role == Role::Gate
                && slot.owner().and_then(|it| it.unsaved).is_some_and(|it| it.id == *id)
        };
        let Some(mut lease) = self.first_idle(self.slots().into_iter().filter(has_it), run)? else {
            return Ok(());
        };
        let unsaved = lease.owner.unsaved.take_if(|it| it.id == *id);
        unsaved.map_or(Ok(()), |it| Saved::update(lease.dir(), it.build))
    }
}
