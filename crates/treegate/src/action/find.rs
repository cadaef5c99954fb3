//! Finding the runs that the user asks about.

use std::collections::HashMap;

use super::next::Action;
use super::task::Task;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::history::{Criteria, RunRecord};
use crate::ids::{RunId, StepId};
use crate::report::Outcome;
use crate::request::Part;
use crate::run::{restore_lost_records, restore_records};
use crate::runtime::Runtime;
use crate::site::Site;

/// The run that the user means: `last`, an id, the latest run of a task, or a unique prefix of an id.
pub(crate) fn find_run(runtime: &Runtime, run: &str) -> Result<RunRecord> {
    Ok(find_task(runtime, run)?.latest().clone())
}

/// A name means a whole task, and any other word means one run.
pub(super) fn find_task(runtime: &Runtime, run: &str) -> Result<Task> {
    let record = find_one(runtime, run)?;
    let is_name = !["last", record.report.run.as_str()].contains(&run)
        && record.report.step == StepId::new(run);
    let task = if is_name { Task::of(&runtime.site, record)? } else { Task::alone(record) };
    Ok(task.map(|it| with_kept_files(runtime, it)))
}

fn find_one(runtime: &Runtime, run: &str) -> Result<RunRecord> {
    let site = &runtime.site;
    let history = &runtime.site.history;
    let search = || {
        if run == "last" {
            return history.matching(&Criteria::default(), 1);
        }
        let by_id = history.with_prefix(run)?;
        let is_id = RunId::parse(run).is_some() && !by_id.is_empty();
        let may_be_name = !is_id && run.contains(|it: char| it.is_ascii_alphanumeric());
        let by_name = may_be_name.then(|| history.latest_of_step(&StepId::new(run))).transpose()?;
        Ok(by_name.filter(|it| !it.is_empty()).unwrap_or(by_id))
    };
    let mut found = search()?;
    // The search may have found the history damaged. A power cut can also lose a single record.
    if restore_lost_records(runtime)? || found.is_empty() && restore_records(site, run)? {
        found = search()?;
    }
    match (found.pop(), found.is_empty()) {
        (Some(record), true) if !run.is_empty() => up_to_date(site, record?, &history.undone()?),
        (Some(_), _) => {
            Err(Error::usage(format!("more than one run begins with `{run}`; give more of its id")))
        }
        (None, _) if run == "last" => Err(Error::refused("there has been no run yet")),
        (None, _) => {
            match RunId::parse(run).filter(|id| history.group(id).is_ok_and(|it| it.is_some())) {
                Some(id) => up_to_date(site, standing_for(site, &id)?, &history.undone()?),
                None => Err(Error::refused(format!(
                    "there is no run `{run}`; `treegate log` lists them"
                ))),
            }
        }
    }
}

/// The folder is looked for, because a disk that could not take the work may not have taken its record either.
pub(super) fn with_kept_files(runtime: &Runtime, mut record: RunRecord) -> RunRecord {
    if matches!(record.report.outcome, Outcome::Error | Outcome::Interrupted | Outcome::Rejected) {
        let pool = runtime.config().and_then(|config| runtime.pool(&config));
        let kept = pool.ok().and_then(|pool| pool.kept_files(&record.report.run));
        record.report.kept = kept.map(|it| it.to_string_lossy().into_owned());
    }
    record
}

/// The attempt that `--best-of` has picked, or the run that was to land an atomic pipeline. Each is
/// the last of its kind in the history.
fn standing_for(site: &Site, id: &RunId) -> Result<RunRecord> {
    let is_whole = |it: &RunRecord| {
        matches!(it.request.part(), Some(Part::Whole | Part::Attempt(_))) && !site.is_alive(id)
    };
    site.history.steps_of(id)?.pop().filter(is_whole).ok_or_else(|| {
        Error::refused(format!("{id} stands for several runs; `treegate show {id}` lists them"))
    })
}

/// The latest runs that meet the `criteria`, newest first. One whose record cannot be read is left
/// out, with a warning.
pub(crate) fn latest_runs(
    runtime: &Runtime,
    criteria: &Criteria,
    limit: usize,
) -> Result<Vec<RunRecord>> {
    let site = &runtime.site;
    let wanted = &criteria.outcomes;
    // The history cannot tell the outcome of an unfinished run, so those may be among its answers.
    let spare = if wanted.is_empty() { 0 } else { site.unfinished_runs().len() };
    let search = || site.history.matching(criteria, limit.saturating_add(spare));
    let mut records = search()?;
    if restore_lost_records(runtime)? {
        records = search()?;
    }
    let undone = site.history.undone()?;
    records
        .into_iter()
        .filter_map(|record| record.inspect_err(|error| runtime.warn(error.to_string())).ok())
        .map(|record| up_to_date(site, record, &undone))
        .filter(|it| {
            wanted.is_empty() || it.as_ref().map_or(true, |it| wanted.contains(&it.report.outcome))
        })
        .take(limit)
        .collect()
}

/// The runs that await a decision, newest first.
pub(crate) fn inbox(site: &Site) -> Result<Vec<RunRecord>> {
    let records =
        site.history.undecided()?.into_iter().map(|it| up_to_date(site, it, &HashMap::new()));
    let mut records = records.collect::<Result<Vec<_>>>()?;
    records.retain(|it| it.report.obstacle(Action::Drop).is_none());
    Ok(records)
}

/// A run is alive only while it holds its lock, whatever its record says. The record of a dead run
/// is normally completed by the next command, but a power cut can lose what points to it.
pub(super) fn up_to_date(
    site: &Site,
    mut record: RunRecord,
    undone: &HashMap<RunId, RunId>,
) -> Result<RunRecord> {
    record.report.undone_by = undone.get(&record.report.run).cloned();
    let is_ours = record.report.checkout == site.repo.work_tree.to_string_lossy();
    if record.report.outcome != Outcome::Running || !is_ours || site.is_alive(&record.report.run) {
        return Ok(record);
    }
    // It may have ended since its record was read.
    let mut record = site.history.record(&record.report.run)?.unwrap_or(record);
    record.note_death();
    Ok(record)
}
