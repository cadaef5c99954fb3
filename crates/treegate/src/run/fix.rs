//! `Captured → Captured`: the fixers' edits join the change.

use super::capture::commit_at_ref;
use super::change;
use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::{Captured, Stop};
use crate::error::Result;
use crate::event::{Emit, Stage, stage};
use crate::gate;
use crate::history::{ChangeKind, Work};
use crate::ids::TreeId;
use crate::report::FixerReport;

pub(super) fn fix(run: &Frozen, change: Captured, cancel: &CancelToken) -> Result<Captured, Stop> {
    let Some((tree, reports)) = try_fixers(run, &change, run.events(), cancel)? else {
        return Ok(change);
    };
    let repo = run.repo();
    let Captured { base, capture, message, dropped, .. } = change;
    run.recorder.fixers_ran(reports);
    // The worker's own version stays reachable as the second parent.
    let fixed = match repo.tree_of(&capture)? == tree {
        true => capture,
        false => commit_at_ref(repo, run.id(), &tree, &[base.clone(), capture])?,
    };
    change::record(
        run,
        Work { is_fixed: true, dropped, ..Work::new(base, fixed, ChangeKind::Work) },
        Some(message),
    )?
}

/// The tree with the fixers' edits, and their reports. It is `None` if no fixer is to run.
pub(super) fn try_fixers(
    run: &Frozen,
    change: &Captured,
    events: &dyn Emit,
    cancel: &CancelToken,
) -> Result<Option<(TreeId, Vec<FixerReport>)>> {
    // A fixer runs the step's code, so a change that the vetting will reject gets none.
    if change.kind != ChangeKind::Work
        || run.config.fixers().next().is_none()
        || !change.keeps_to_rules(run.repo())?
    {
        return Ok(None);
    }
    // Nobody is to wait for a formatter.
    run.arrival().take();
    let tip = run.tip(cancel)?;
    let Some(judge) = run.slots.judge(&tip, events, cancel)? else { return Ok(None) };
    stage(events, Stage::Fix, || {
        gate::fix(&judge, run.config.fixers(), &change.base, &change.capture)
    })
    .map(Some)
}
