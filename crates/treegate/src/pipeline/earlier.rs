//! What a pipeline has done so far, for `--resume`, `diff` and `undo`.

use std::collections::{HashMap, HashSet};

use super::key::Key;
use super::summary::find_summary;
use super::{Pipeline, PipelineReport};
use crate::error::{Error, Result};
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::report::{Land, Outcome, Report};
use crate::run::find_run;
use crate::runtime::Runtime;
use crate::site::Site;

/// A pipeline's id, and the runs that need not be made again.
pub(super) struct Earlier {
    pub id: RunId,
    pub reports: Vec<Report>,
    /// True if it is atomic, and has landed.
    pub is_whole_landed: bool,
    /// For a step and an item, the position of its report.
    done: HashMap<(String, Option<String>), usize>,
}

impl Earlier {
    /// A run counts if its work is still where it is now meant to go, or still awaits review.
    pub fn of(runtime: &Runtime, pipeline: &Pipeline) -> Result<Self> {
        let id = pipeline.resume.as_ref().map(|run| find_pipeline(runtime, run)).transpose()?;
        let (site, reports, done) = (&runtime.site, Vec::new(), HashMap::new());
        let Some(id) = id else {
            return Ok(Self { id: RunId::random(), reports, done, is_whole_landed: false });
        };
        if find_summary(site, id.as_str())?.is_some_and(|it| it.report.pick.is_some()) {
            return Err(Error::usage(format!(
                "{id} is no pipeline, but the attempts of `--best-of`"
            )));
        }
        let (records, undone) = (site.history.steps_of(&id)?, site.history.undone()?);
        // A part of a run's work stands for all of it once the rest has landed or been dropped.
        let is_decided_run =
            |run: &RunId| site.history.record(run).ok().flatten().is_some_and(|it| it.is_decided);
        let counts = |RunRecord { report, checkout, is_decided, is_part, .. }: &RunRecord| {
            (report.has_succeeded()
                && (!is_part || report.parent.as_ref().is_some_and(is_decided_run))
                || !report.held_for.is_empty() && !is_decided)
                && report.is_private() == pipeline.graph.atomic
                && *checkout == site.repo.work_tree.to_string_lossy()
                && !undone.contains_key(&report.run)
        };
        let is_for_checkout = pipeline.destination(runtime)?.land != Land::Branch;
        let here = is_for_checkout.then_some(site.repo.head()?.moving_ref());
        let mut earlier = Self { id, reports, done, is_whole_landed: false };
        for record in records {
            if record.pipeline_step.as_deref() == Some("") {
                let whole = completed_by(site, record)?;
                earlier.is_whole_landed = whole.is_some_and(|it| !undone.contains_key(&it.run));
                continue;
            }
            let Some(key) = record.pipeline_step.as_deref().and_then(Key::parse) else { continue };
            if let Some(found) = with_followers(site, record)?.into_iter().find(counts) {
                if let Some(began) = found
                    .began_on
                    .as_ref()
                    .filter(|it| here.as_ref().is_some_and(|here| here != *it))
                {
                    return Err(Error::refused(format!(
                        "pipeline {} has begun its work on {}, which the checkout has left; switch back, or run it without `--resume`",
                        earlier.id,
                        began.as_place()
                    )));
                }
                earlier.done.extend(key.units().into_iter().map(|it| (it, earlier.reports.len())));
                earlier.reports.push(found.report);
            }
        }
        Ok(earlier)
    }

    /// Fails if the private tip has the work of a step or an item that the file has no more. No gate
    /// would be chosen for that, and the user does not want it.
    pub fn require_all_in(&self, report: &PipelineReport) -> Result<()> {
        let key = |it: &super::PipelineStep| Key { step: it.id.clone(), items: it.items.clone() };
        let wanted: HashSet<_> = report.steps.iter().flat_map(|it| key(it).units()).collect();
        let is_stray = |(unit, position): &(&_, &usize)| {
            self.reports[**position].outcome == Outcome::Landed && !wanted.contains(*unit)
        };
        let Some(((step, item), _)) = self.done.iter().find(is_stray) else { return Ok(()) };
        let item = item.as_ref().map(|it| format!(" for `{it}`")).unwrap_or_default();
        Err(Error::refused(format!(
            "nothing landed, because the work so far includes step `{step}`{item}, which the file no longer has; \
             put that back, or run the pipeline without `--resume`"
        )))
    }

    /// The position in `reports` of the run that has done this.
    pub fn position(&self, step: &str, item: Option<&String>) -> Option<usize> {
        self.done.get(&(step.to_owned(), item.cloned())).copied()
    }
}

/// The run, and after it those that have applied or continued it because it did not land.
fn with_followers(site: &Site, record: RunRecord) -> Result<Vec<RunRecord>> {
    let (mut all, mut next) = (vec![record], 0);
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
    let mut all = with_followers(site, record)?.into_iter();
    Ok(all.find(|it| it.report.has_succeeded() && !it.is_part).map(|it| it.report))
}

/// The runs by which work of the pipeline `id` has landed, on its private tip too.
pub(crate) fn landed_runs(site: &Site, id: &RunId) -> Result<Vec<Report>> {
    let (mut landed, mut seen) = (Vec::new(), HashSet::new());
    for record in site.history.steps_of(id)? {
        let reports = with_followers(site, record)?.into_iter().map(|it| it.report);
        landed.extend(
            reports.filter(|it| it.outcome == Outcome::Landed && seen.insert(it.run.clone())),
        );
    }
    Ok(landed)
}

fn find_pipeline(runtime: &Runtime, run: &str) -> Result<RunId> {
    let history = &runtime.site.history;
    let found =
        if run == "last" { history.last_pipeline() } else { history.pipeline_with_prefix(run) }?;
    if let Some(id) = found.filter(|_| !run.is_empty()) {
        return Ok(id);
    }
    let record = find_run(runtime, run).map_err(|error| match error {
        Error::Refused { .. } if run == "last" => Error::usage("no pipeline has run yet"),
        Error::Refused { message, .. } => Error::usage(message),
        error => error,
    })?;
    record.report.pipeline.ok_or_else(|| {
        Error::usage(format!("run {} was not part of a pipeline", record.report.run))
    })
}
