//! A pipeline as other processes see it: whether it is alive, and a report that stands for all of it.

use std::collections::HashSet;

use super::PipelineReport;
use super::earlier::completed_by;
use super::key::Key;
use crate::error::{Error, Result};
use crate::fs::{self, Lock};
use crate::history::RunRecord;
use crate::ids::{RunId, StepId};
use crate::report::{Land, Outcome, Pick, Report, Tally};
use crate::site::Site;

/// The record of a live pipeline, with the lock that says that it is alive.
pub(super) struct Summary<'a> {
    site: &'a Site,
    record: RunRecord,
    lock: Lock,
}

impl<'a> Summary<'a> {
    /// `pick` is given for the attempts of `--best-of`.
    pub fn begin(
        site: &'a Site,
        id: &RunId,
        name: &StepId,
        land: Land,
        pick: Option<Pick>,
    ) -> Result<Self> {
        let busy = || {
            Error::refused(format!("pipeline {id} is still running; `treegate status` shows it"))
        };
        let lock = Lock::try_acquire(&site.pipeline_lock(id))?.ok_or_else(busy)?;
        let report = Report::begun(id.clone(), name.clone(), site.repo.head()?.commit);
        let report = Report { land, pick, pipeline: Some(id.clone()), ..report };
        let record =
            RunRecord { process: Some(std::process::id()), ..RunRecord::new(report, &site.repo) };
        fs::remove_file(&site.stop_path(id))?;
        fs::own_dir(&site.pipelines())?;
        fs::replace_json(&site.pipeline_file(id), &record)?;
        Ok(Self { site, record, lock })
    }

    /// Lets other processes see how far it has come. It returns false if that is no news.
    pub fn note_progress(&mut self, tally: Tally) -> bool {
        let is_news = self.record.report.progress.replace(tally) != Some(tally);
        if is_news {
            // The pipeline goes on even if this cannot be recorded.
            let _ =
                fs::replace_json(&self.site.pipeline_file(&self.record.report.run), &self.record);
        }
        is_news
    }

    pub fn end<T>(mut self, result: Result<T>, outcome: fn(&T) -> Outcome) -> Result<T> {
        let report = &mut self.record.report;
        report.duration_ms = report.started.elapsed().unwrap_or_default().as_millis() as u64;
        (report.outcome, report.error) = match &result {
            Ok(whole) => (outcome(whole), None),
            Err(error) => (error.outcome(), Some(error.failure())),
        };
        let file = self.site.pipeline_file(&report.run);
        // What has happened stands even if it cannot be recorded.
        let _ = fs::replace_json(&file, &self.record).and_then(|()| self.lock.remove());
        result
    }
}

/// The pipeline with exactly this id, as if it were one run.
pub(crate) fn find_summary(site: &Site, id: &str) -> Result<Option<RunRecord>> {
    let Some(id) = RunId::parse(id) else { return Ok(None) };
    // It is asked first: a pipeline that has ended by then has written its outcome.
    let is_alive = Lock::is_held(&site.pipeline_lock(&id));
    let Some(mut record) = fs::read_json::<RunRecord>(&site.pipeline_file(&id)) else {
        return Ok(None);
    };
    if !is_alive {
        record.note_death();
    }
    let (mut steps, undone) = (Vec::new(), site.history.undone()?);
    for step in latest_runs(site, &id)?.0 {
        steps.push(match is_alive || record.report.pick.is_some() {
            true => step.report,
            false => as_it_stands(site, step, &mut record.report)?,
        });
    }
    let is_complete = record.report.progress.is_some_and(|it| it.failed + it.held + it.left == 0)
        && steps.iter().all(Report::has_succeeded);
    if is_complete
        && !is_alive
        && steps.iter().any(|it| it.outcome == Outcome::Landed && !it.is_private())
    {
        (record.report.outcome, record.report.error) = (Outcome::Landed, None);
    }
    steps.iter_mut().for_each(|it| it.undone_by = undone.get(&it.run).cloned());
    let landed = || steps.iter().filter(|it| it.outcome == Outcome::Landed && !it.is_private());
    let undo = landed().find_map(|it| it.undone_by.clone());
    record.report.undone_by = undo.filter(|_| landed().all(|it| it.undone_by.is_some()));
    record.report.steps = steps;
    if record.report.pick.is_some() {
        // The names end in the attempts' numbers.
        record.report.steps.sort_by_key(|it| (it.step.as_str().len(), it.step.clone()));
    }
    Ok(Some(record))
}

/// If the user has applied or continued a run since, that takes its place, in the `whole` too.
fn as_it_stands(site: &Site, step: RunRecord, whole: &mut Report) -> Result<Report> {
    let (own, key) = (step.report.clone(), step.pipeline_step.as_deref().and_then(Key::parse));
    if own.has_succeeded() || own.is_private() {
        return Ok(own);
    }
    let Some(later) = completed_by(site, step)? else { return Ok(own) };
    // After a resume, the counts have it already.
    if let Some((tally, key)) =
        whole.progress.as_mut().zip(key).filter(|_| later.started > whole.started)
    {
        let from = match own.outcome {
            Outcome::Held => &mut tally.held,
            Outcome::Interrupted => &mut tally.left,
            _ => &mut tally.failed,
        };
        let count = key.units().len().min(*from);
        *from -= count;
        tally.done += count;
    }
    Ok(later)
}

/// Takes out of the inbox the runs that have been made again, and the losers of a race.
pub(super) fn decide_superseded(site: &Site, report: &PipelineReport) -> Result<()> {
    let lost = report.steps.iter().filter(|step| step.lost_race).flat_map(|step| &step.report);
    let mut runs = latest_runs(site, &report.run)?.1;
    runs.extend(lost.filter(|it| it.outcome != Outcome::Landed).map(|it| it.run.clone()));
    site.history.decide(&runs)
}

/// The latest run of each step and item in order, and the runs whose place those have taken.
fn latest_runs(site: &Site, id: &RunId) -> Result<(Vec<RunRecord>, Vec<RunId>)> {
    let (mut latest, mut earlier, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for record in site.history.steps_of(id)?.into_iter().rev() {
        let name = record.pipeline_step.clone().unwrap_or_default();
        let units = Key::parse(&name).map_or(vec![(format!("\0{name}"), None)], Key::units);
        match units.into_iter().map(|it| seen.insert(it)).max() {
            Some(true) => latest.push(record),
            _ => earlier.push(record.report.run),
        }
    }
    latest.sort_by_key(|record| record.report.started);
    Ok((latest, earlier))
}
