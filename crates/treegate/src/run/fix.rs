//! `Captured → Captured`: the fixers' edits join the change.

use super::capture::commit_at_ref;
use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::{Captured, Stop};
use crate::error::Result;
use crate::event::{Emit, Stage, stage};
use crate::history::{ChangeKind, Work};
use crate::ids::TreeId;
use crate::report::FixerReport;

impl Frozen {
    pub fn fix(&self, change: Captured, cancel: &CancelToken) -> Result<Captured, Stop> {
        let Some((tree, reports)) = self.try_fixers(&change, self.events(), cancel)? else {
            return Ok(change);
        };
        let (repo, Captured { base, capture, message, dropped, .. }) = (self.repo(), change);
        self.recorder.fixers_ran(reports);
        // The worker's own version stays reachable as the second parent.
        let fixed = match repo.tree_of(&capture)? == tree {
            true => capture,
            false => commit_at_ref(repo, self.id(), &tree, &[base.clone(), capture])?,
        };
        self.captured(
            Work { is_fixed: true, dropped, ..Work::new(base, fixed, ChangeKind::Work) },
            Some(message),
        )?
    }

    /// The tree with the fixers' edits, and their reports. It is `None` if no fixer is to run.
    pub fn try_fixers(
        &self,
        change: &Captured,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<Option<(TreeId, Vec<FixerReport>)>> {
        // A fixer runs the step's code, so a change that the vetting will reject gets none.
        if change.kind != ChangeKind::Work
            || self.config.fixers().next().is_none()
            || !change.keeps_to_rules(self.repo())?
        {
            return Ok(None);
        }
        // Nobody is to wait for a formatter.
        self.arrival().take();
        let tip = self.tip(&[], cancel)?;
        let Some(judge) = self.judge(&tip, events, cancel)? else { return Ok(None) };
        stage(events, Stage::Fix, || judge.fix(self.config.fixers(), &change.base, &change.capture))
            .map(Some)
    }
}
