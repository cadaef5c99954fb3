//! A pipeline's landings, taken together as one change.

use std::sync::Arc;

use super::lineage::landed_runs;
use crate::action::{require_ended, undo_together};
use crate::error::{Error, Result};
use crate::history::{Landing, RunRecord};
use crate::ids::{RunId, TreeId};
use crate::report::Report;
use crate::request::Step;
use crate::runtime::Runtime;
use crate::site::Site;

/// The two sides of all that the pipeline `id` has changed. It is `None` if nothing has landed.
pub(crate) fn change_of(site: &Site, id: &RunId) -> Result<Option<[TreeId; 2]>> {
    let repo = &site.repo;
    let runs = landed_runs(site, id)?;
    let undone = site.history.undone()?;
    // The best account is that of the checkout, then of what was undone, then of the private tip.
    let rank = |it: &Report| (it.is_private(), undone.contains_key(&it.run));
    let best = runs.iter().map(rank).min();
    let landings = landings(site, runs.iter().filter(|it| Some(rank(it)) == best))?;
    repo.sum_of_changes(&landings.iter().map(|it| it.sides(repo)).collect::<Result<Vec<_>>>()?)
}

/// Takes back, in one landing, all that has landed of the pipeline whose `summary` this is.
pub(crate) fn undo(runtime: &Arc<Runtime>, summary: &RunRecord, step: &Step) -> Result<Report> {
    let site = &runtime.site;
    let id = &summary.report.run;
    require_ended(summary)?;
    let runs = landed_runs(site, id)?;
    let undone = site.history.undone()?;
    let standing = runs.iter().filter(|it| !it.is_private() && !undone.contains_key(&it.run));
    let step = &step.clone().allow_protected(standing.clone().any(|it| it.allow_protected));
    match landings(site, standing)? {
        landings if landings.is_empty() => Err(Error::refused(format!(
            "nothing of pipeline {id} has landed that is not undone already; `treegate show {id}` lists its runs"
        ))),
        landings => undo_together(runtime, summary, &landings, step),
    }
}

fn landings<'a>(site: &Site, runs: impl Iterator<Item = &'a Report>) -> Result<Vec<Landing>> {
    site.history.landings_of(&runs.map(|it| it.run.clone()).collect::<Vec<_>>())
}
