//! The tip as one run sees it. A run stays with the branch on which it began: once the checkout has
//! left that, the run goes on with the files that it last saw there, and is held.

use std::sync::PoisonError;

use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::{Hold, Tip};
use crate::error::Result;
use crate::git::{Difference, Head};
use crate::history::Target;

impl Frozen {
    /// The tip for a change with these `differences`.
    pub fn tip(&self, differences: &[Difference], cancel: &CancelToken) -> Result<Tip> {
        let to = &self.destination;
        let now = to.lane.lock_unless(cancel, self.events())?.tip_for(&to.target, differences)?;
        Ok(self.on_own_branch(now)?.0)
    }

    /// The HEAD that the run began on, if its change is for the checkout.
    pub fn began(&self) -> Option<&Head> {
        (!matches!(self.destination.target, Target::Ref { .. })).then_some(&self.head)
    }

    /// The tip that stands for the target as it is `now`, with a hold if the checkout has left the run's branch.
    pub fn on_own_branch(&self, now: Tip) -> Result<(Tip, Option<Hold>)> {
        let mut last = self.last_tip.lock().unwrap_or_else(PoisonError::into_inner);
        let began = match self.began() {
            Some(began) if self.repo().has_left(began, &now.head)? => began,
            _ => {
                *last = Some((now.tree.clone(), now.head.clone()));
                return Ok((now, None));
            }
        };
        let (tree, head) =
            last.clone().unwrap_or((self.repo().tree_of(&began.commit)?, began.clone()));
        let (from, to) = (began.moving_ref().as_place(), now.head.moving_ref().as_place());
        let reason = match from == to {
            true => format!(
                "the run began on commit {}, and the checkout is now on {}",
                began.commit, now.head.commit
            ),
            false => format!("the run began on {from}, and the checkout is now on {to}"),
        };
        let reason = reason + "; switch back before you apply it, unless it is to land here";
        Ok((
            Tip { target: now.target, tree, head, files: None },
            Some(Hold { reason, paths: Vec::new() }),
        ))
    }
}
