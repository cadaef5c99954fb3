//! A group as any process sees it: one record that stands for all of its runs.

use super::lineage::{completed_by, latest_runs, units_of};
use crate::action::find_run;
use crate::error::Result;
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::report::{Outcome, Report, RunKind};
use crate::runtime::Runtime;
use crate::site::Site;

/// The run that the user means, or the group with that id.
pub(crate) fn find(runtime: &Runtime, run: &str) -> Result<RunRecord> {
    find_group(&runtime.site, run)?.map_or_else(|| find_run(runtime, run), Ok)
}

/// The group with exactly this id, as if it were one run.
pub(crate) fn find_group(site: &Site, id: &str) -> Result<Option<RunRecord>> {
    let Some(id) = RunId::parse(id) else { return Ok(None) };
    // It is asked first: a pipeline that has ended by then has written its outcome.
    let is_alive = site.is_alive(&id);
    let Some(mut record) = site.history.group(&id)? else {
        return Ok(None);
    };
    if !is_alive {
        record.note_death();
    }
    let undone = site.history.undone()?;
    let mut steps = Vec::new();
    for step in latest_runs(site, &id)?.0 {
        steps.push(match is_alive || record.report.kind == RunKind::BestOf {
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
    for step in &mut steps {
        step.undone_by = undone.get(&step.run).cloned();
    }
    let landed = || steps.iter().filter(|it| it.outcome == Outcome::Landed && !it.is_private());
    let undo = landed().find_map(|it| it.undone_by.clone());
    record.report.undone_by = undo.filter(|_| landed().all(|it| it.undone_by.is_some()));
    record.report.steps = steps;
    Ok(Some(record))
}

/// If the user has applied or continued a run since, that takes its place, in the `whole` too.
fn as_it_stands(site: &Site, step: RunRecord, whole: &mut Report) -> Result<Report> {
    let own = step.report.clone();
    let units = units_of(&step).len();
    if own.has_succeeded() || own.is_private() {
        return Ok(own);
    }
    let Some(later) = completed_by(site, step)? else { return Ok(own) };
    // After a resume, the counts have it already.
    if let Some(tally) = whole.progress.as_mut().filter(|_| later.started > whole.started) {
        let from = match own.outcome {
            Outcome::Held => &mut tally.held,
            Outcome::Interrupted => &mut tally.left,
            _ => &mut tally.failed,
        };
        let count = units.min(*from);
        *from -= count;
        tally.done += count;
    }
    Ok(later)
}
