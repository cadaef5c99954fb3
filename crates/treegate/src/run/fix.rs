//! `Captured → Captured`: the generated files and the fixers' edits join the change.

use super::capture::{commit_at_ref, commit_on};
use super::change;
use super::frozen::Frozen;
use super::generate::{self, Remade, Watch};
use crate::cancel::CancelToken;
use crate::candidate::{Captured, Stop};
use crate::event::{Stage, stage};
use crate::gate;
use crate::history::{ChangeKind, Work};
use crate::path::RepoPath;

/// The `stale` generated files are made again whatever the change edits.
pub(super) fn fix(
    run: &Frozen,
    change: Captured,
    stale: &[RepoPath],
    cancel: &CancelToken,
) -> Result<Captured, Stop> {
    match try_fixers(run, &change, stale, (run.events(), cancel))? {
        Some(fixed) => record(run, &change, fixed),
        None => Ok(change),
    }
}

/// A part of work that the fixers have seen may have a manifest without its lock file.
pub(super) fn complete_part(run: &Frozen, part: Captured) -> Result<Captured, Stop> {
    if run.config.generated.is_empty() || !part.keeps_to_rules(run.repo())? {
        return Ok(part);
    }
    record(run, &part, generate::freshen(run, &part, &[], (run.events(), run.cancel()))?)
}

/// The change that takes the place of `earlier`. The version before stays reachable as the second parent.
pub(super) fn record(run: &Frozen, earlier: &Captured, remade: Remade) -> Result<Captured, Stop> {
    let repo = run.repo();
    let Remade { base, tree, reports } = remade;
    run.recorder.fixers_ran(reports);
    let capture = match base == earlier.base && repo.tree_of(&earlier.capture)? == tree {
        true => earlier.capture.clone(),
        false => commit_at_ref(repo, run.id(), &tree, &[base.clone(), earlier.capture.clone()])?,
    };
    let dropped = earlier.dropped.clone();
    let heads = earlier.heads.clone();
    let upstream = earlier.upstream.clone();
    let work =
        Work { is_fixed: true, dropped, heads, upstream, ..Work::new(base, capture, earlier.kind) };
    change::record(run, work, Some(earlier.message.clone()))?
}

/// It is `None` if no command has run.
pub(super) fn try_fixers(
    run: &Frozen,
    change: &Captured,
    stale: &[RepoPath],
    (events, cancel): Watch<'_>,
) -> Result<Option<Remade>, Stop> {
    let has_fixers = run.config.fixers().next().is_some();
    // These run the step's code, so a change that the vetting will reject gets none.
    if change.kind != ChangeKind::Work
        || !has_fixers && run.config.generated.is_empty()
        || !change.keeps_to_rules(run.repo())?
    {
        return Ok(None);
    }
    // A fixer needs `setup`, which needs the lock files.
    let mut fixed = generate::freshen(run, change, stale, (events, cancel))?;
    if !has_fixers {
        return Ok(Some(fixed).filter(|it| !it.reports.is_empty()));
    }
    // Nobody is to wait for a formatter.
    run.arrival().take();
    let tip = run.tip(cancel)?;
    let Some(judge) = run.slots.judge(&tip, events, cancel)? else { return Ok(Some(fixed)) };
    let start = match fixed.reports.is_empty() {
        true => change.capture.clone(),
        false => commit_on(run.repo(), &change.base, &fixed.tree)?,
    };
    let base = change.own_base(run.repo())?;
    let (tree, reports) =
        stage(events, Stage::Fix, || gate::fix(&judge, run.config.fixers(), &base, &start))?;
    fixed.tree = tree;
    fixed.reports.extend(reports);
    Ok(Some(fixed))
}
