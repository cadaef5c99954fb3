//! Whose a build cache is.
//!
//! What gates have built is their run's own. It serves other runs only once it is shared, which is
//! when the gates have passed on the tip itself, or on a change that has then landed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::base::Base;
use super::ready::Start;
use super::{Lease, Pool, Preparation, Role};
use crate::error::Result;
use crate::ids::{RunId, TreeId};
use crate::path::RepoPath;
use crate::warm::{Build, Saved, find_caches};

/// The build cache that one run of a gate plan has left.
#[derive(Clone)]
pub(crate) struct Kept {
    place: Place,
    pub outcome: Outcome,
}

#[derive(Clone)]
enum Place {
    Layers(Box<Base>),
    /// In a plain slot, under this id, until another job gets that slot.
    Slot(RunId),
}

/// What the gates have judged, and with what result.
#[derive(Clone)]
pub(crate) struct Outcome {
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
        let suits = |it: &Kept| !it.outcome.has_others || it.outcome.tree == *tree;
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
        let is_landed = |it: &Outcome| it.has_passed && (!it.has_others || it.tree == *tree);
        let kept = self.kept().take();
        let Some(mut kept) = kept.filter(|it| is_landed(&it.outcome)) else { return };
        kept.outcome.has_others = false;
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
        matches!(self.place, Place::Slot(_))
    }
}

impl Start<'_> {
    pub(super) fn own_base(&self) -> Option<&Base> {
        match &self.own.as_ref()?.place {
            Place::Layers(base) => Some(base),
            Place::Slot(_) => None,
        }
    }

    /// Whether the build cache that a plain slot has under `id` is the one to start from.
    pub(super) fn is_own(&self, id: &RunId) -> bool {
        matches!(&self.own, Some(Kept { place: Place::Slot(own), .. }) if own == id)
    }
}

impl Lease {
    /// Gives the slot back after its gates have run to their ends, and returns what they have built.
    /// `awaited_by` is the run that is about to share that, for which a plain slot is then kept free.
    pub fn release_with_build(
        mut self,
        outcome: Outcome,
        awaited_by: Option<&RunId>,
        with: &Preparation<'_>,
    ) -> Result<Option<Kept>> {
        if let Some(build) = self.build_mut() {
            build.dropped.is_harmless |= outcome.has_passed;
        }
        let place = match (self.base.clone(), self.build.take()) {
            _ if self.spoilt.is_some() => return Ok(None),
            (Some(mut base), _) => {
                self.stack_caches(&mut base, with)?;
                Place::Layers(base.into())
            }
            (None, Some(build)) => Place::Slot(self.note_caches(build, awaited_by, with)?),
            (None, None) => return Ok(None),
        };
        Ok(Some(Kept { place, outcome }))
    }

    /// Something that the build cache may vouch for, and for want of which a gate may have failed with
    /// this `output`.
    pub fn missed_output(&mut self, output: &str) -> Option<RepoPath> {
        let root = self.path().to_owned();
        self.build_mut()?.dropped.missed(&root, output)
    }

    fn build_mut(&mut self) -> Option<&mut Build> {
        self.base.as_mut().map(|it| &mut it.stack.build).or(self.build.as_mut())
    }

    /// The build cache that is in the slot's own folder, by paths from there. It is added to `build`.
    pub(super) fn find_caches(
        &self,
        build: &mut Build,
        with: &Preparation<'_>,
    ) -> Result<BTreeSet<RepoPath>> {
        self.remove_included(with)?;
        let slot = (self.dir(), self.mirror.last_scan());
        find_caches(&self.pool.site.repo, slot, self.dependencies.as_ref(), with.extras, build)
    }
}

impl Pool {
    /// Makes `kept` the build cache that later runs start from. If that fails, they build more.
    pub fn share(&self, run: &RunId, kept: Kept) {
        let shared = match kept.place {
            Place::Layers(mut base) => base.share(),
            Place::Slot(id) => self.save_in_slot(run, &id),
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
