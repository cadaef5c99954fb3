//! `Captured → Captured`: the repository's commit hooks see the change before the gates do, since
//! they may edit its files and its message.

use super::capture::commit_at_ref;
use super::change;
use super::frozen::Frozen;
use crate::candidate::{Candidate, Captured, Stop};
use crate::gate::{CommitKind, Draft, run_hooks};
use crate::history::{ChangeKind, Work};
use crate::queue::Trial;

pub(super) fn put_to_hooks(run: &Frozen, change: &Captured) -> Result<Captured, Stop> {
    let Some(hooks) = &run.hooks else { return Ok(change.clone()) };
    let repo = run.destination.repo();
    // Nobody is to wait for a hook.
    run.arrival().take();
    let Trial { tip, changes, .. } =
        run.destination.trial_alone(change, run.events(), run.cancel())?;
    let vetted = Candidate::merge(repo, tip, changes)?.vet(repo, run.destination.land, false)?;
    let (tip, mut merged) = vetted.into_parts();
    let tree = merged.pop().ok_or(Stop::NothingToLand)?.after().clone();
    let kind = match change.kind {
        ChangeKind::Merge { squash: true } => CommitKind::Squash,
        ChangeKind::Merge { .. } if repo.is_ancestor(&tip.head.commit, &change.capture)? => {
            return Ok(Captured { must_fast_forward: true, ..change.clone() });
        }
        ChangeKind::Merge { .. } => CommitKind::Merge(change.capture.clone()),
        ChangeKind::Work | ChangeKind::Undo => CommitKind::Plain,
    };
    let draft = Draft {
        kind,
        parent: tip.head.clone(),
        tree: tree.clone(),
        message: change.message.clone(),
    };
    let Some(judge) = run.slots.judge(&tip, run.events(), run.cancel())? else {
        return Ok(change.clone());
    };
    let draft =
        run_hooks(judge, hooks, draft)?.map_err(|report| Stop::gate_failed(vec![report], None))?;
    if draft.tree == tree {
        return Ok(Captured { message: draft.message, ..change.clone() });
    }
    // The record keeps the message as it was, so that no hook adds to it twice.
    let base = tip.head.commit;
    let capture =
        commit_at_ref(repo, run.id(), &draft.tree, &[base.clone(), change.capture.clone()])?;
    let work = Work {
        is_fixed: true,
        dropped: change.dropped.clone(),
        heads: change.heads.clone(),
        upstream: change.upstream.clone(),
        ..Work::new(base, capture, ChangeKind::Work)
    };
    Ok(Captured {
        message: draft.message,
        ..change::record(run, work, Some(change.message.clone()))??
    })
}
