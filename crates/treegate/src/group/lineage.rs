//! What has become of a group's runs since, by the runs that have applied or continued them.

use std::collections::HashSet;

use crate::error::Result;
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::report::{Outcome, Report};
use crate::request::{Kind, Part};
use crate::site::Site;

/// A pipeline's step, and one of its items if it has any.
pub(super) type Unit = (String, Option<String>);

pub(super) fn units(step: &str, items: &[String]) -> Vec<Unit> {
    let alone = items.is_empty().then_some(None);
    items.iter().cloned().map(Some).chain(alone).map(|item| (step.to_owned(), item)).collect()
}

/// What a run was to do of its pipeline's work. It is empty for any other run.
pub(super) fn units_of(record: &RunRecord) -> Vec<Unit> {
    let items = record.request.options.handover.as_ref().map_or(&[][..], |it| &it.items);
    match record.request.part() {
        Some(Part::Step { id, .. }) => units(id, items),
        _ => Vec::new(),
    }
}

/// The run, and after it those that have applied or continued it because it did not land.
pub(super) fn with_followers(site: &Site, record: RunRecord) -> Result<Vec<RunRecord>> {
    let mut all = vec![record];
    let mut next = 0;
    while let Some(RunRecord { report, .. }) = all.get(next) {
        if !report.has_succeeded() {
            all.extend(site.history.children(&report.run)?);
        }
        next += 1;
    }
    Ok(all)
}

/// The run by which all of this one's work has landed: itself, or one that applied or continued it.
pub(super) fn completed_by(site: &Site, record: RunRecord) -> Result<Option<Report>> {
    let is_whole =
        |it: &RunRecord| it.report.has_succeeded() && !matches!(it.request.kind, Kind::ApplyPart);
    Ok(with_followers(site, record)?.into_iter().find(is_whole).map(|it| it.report))
}

/// The runs by which work of the group `id` has landed, on its private tip too.
pub(super) fn landed_runs(site: &Site, id: &RunId) -> Result<Vec<Report>> {
    let mut landed = Vec::new();
    let mut seen = HashSet::new();
    for record in site.history.steps_of(id)? {
        let reports = with_followers(site, record)?.into_iter().map(|it| it.report);
        landed.extend(
            reports.filter(|it| it.outcome == Outcome::Landed && seen.insert(it.run.clone())),
        );
    }
    Ok(landed)
}

/// The latest run of each step and item in order, and the runs whose place those have taken.
pub(super) fn latest_runs(site: &Site, id: &RunId) -> Result<(Vec<RunRecord>, Vec<RunId>)> {
    let mut latest = Vec::new();
    let mut earlier = Vec::new();
    let mut seen_units = HashSet::new();
    let mut seen_parts = HashSet::new();
    for record in site.history.steps_of(id)?.into_iter().rev() {
        let is_new = match units_of(&record).into_iter().map(|unit| seen_units.insert(unit)).max() {
            Some(has_new_unit) => has_new_unit,
            None => seen_parts.insert(record.request.part().cloned()),
        };
        if is_new { latest.push(record) } else { earlier.push(record.report.run) }
    }
    latest.sort_by_key(|record| match record.request.part() {
        Some(Part::Attempt(number)) => (*number, record.report.started),
        _ => (0, record.report.started),
    });
    Ok((latest, earlier))
}
