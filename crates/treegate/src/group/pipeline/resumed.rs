//! What a pipeline has done so far, for `--resume`.

use std::collections::{HashMap, HashSet};

use super::options::Pipeline;
use super::report::PipelineReport;
use crate::action::find_run;
use crate::error::{Error, Result};
use crate::group::lineage::{Unit, completed_by, units, units_of, with_followers};
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::report::{Outcome, Report, RunKind};
use crate::request::{Kind, Part};
use crate::runtime::Runtime;

/// A pipeline's id, and the runs that need not be made again.
pub(super) struct Resumed {
    pub id: RunId,
    pub reports: Vec<Report>,
    /// True if it is atomic, and has landed.
    pub is_whole_landed: bool,
    /// For a step and an item, the position of its report.
    done: HashMap<Unit, usize>,
}

impl Resumed {
    /// A run counts if its work is still where it is now meant to go, or still awaits review.
    pub fn of(runtime: &Runtime, pipeline: &Pipeline, id: RunId) -> Result<Self> {
        let site = &runtime.site;
        let mut resumed =
            Self { id, reports: Vec::new(), done: HashMap::new(), is_whole_landed: false };
        if pipeline.resume.is_none() {
            return Ok(resumed);
        }
        let undone = site.history.undone()?;
        let is_decided =
            |run: &RunId| site.history.record(run).ok().flatten().is_some_and(|it| it.is_decided);
        let counts = |record: &RunRecord| {
            let report = &record.report;
            // A part of a run's work stands for all of it once the rest has landed or been dropped.
            let is_all = !matches!(record.request.kind, Kind::ApplyPart)
                || report.parent.as_ref().is_some_and(is_decided);
            let awaits_review = !report.held_for.is_empty() && !record.is_decided;
            (report.has_succeeded() && is_all || awaits_review)
                && report.is_private() == pipeline.graph.atomic
                && report.checkout == site.repo.work_tree.to_string_lossy()
                && !undone.contains_key(&report.run)
        };
        let is_for_checkout =
            !crate::run::mode_of(&pipeline.template.options, &runtime.config()?).is_on_branch();
        let here = site.repo.head()?.moving_ref();
        for record in site.history.steps_of(&resumed.id)? {
            if record.request.part() == Some(&Part::Whole) {
                let whole = completed_by(site, record)?;
                resumed.is_whole_landed = whole.is_some_and(|it| !undone.contains_key(&it.run));
                continue;
            }
            let units = units_of(&record);
            let found = with_followers(site, record)?.into_iter().find(counts);
            let Some(found) = found.filter(|_| !units.is_empty()) else { continue };
            if let Some(began) =
                found.began_on.as_ref().filter(|it| is_for_checkout && **it != here)
            {
                return Err(Error::refused(format!(
                    "pipeline {} has begun its work on {}, which the checkout has left; switch back, or run it without `--resume`",
                    resumed.id,
                    began.as_place()
                )));
            }
            resumed.done.extend(units.into_iter().map(|it| (it, resumed.reports.len())));
            resumed.reports.push(found.report);
        }
        Ok(resumed)
    }

    /// Fails if the private tip has the work of a step or an item that the file has no more. No gate
    /// would be chosen for that, and the user does not want it.
    pub fn require_all_in(&self, report: &PipelineReport) -> Result<()> {
        let wanted: HashSet<_> =
            report.steps.iter().flat_map(|it| units(&it.id, &it.items)).collect();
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

/// The id of the pipeline that is to be resumed, or a new one.
pub(super) fn find_pipeline(runtime: &Runtime, pipeline: &Pipeline) -> Result<RunId> {
    let Some(run) = &pipeline.resume else { return Ok(RunId::random()) };
    let id = pipeline_of(runtime, run)?;
    match runtime.site.history.group(&id)?.map(|it| it.report.kind) {
        Some(RunKind::BestOf) => {
            Err(Error::usage(format!("{id} is no pipeline, but the attempts of `--best-of`")))
        }
        _ => Ok(id),
    }
}

fn pipeline_of(runtime: &Runtime, run: &str) -> Result<RunId> {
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
