//! Finding the runs that the user asks about.

use super::restore::{restore_lost_records, restore_records};
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::history::RunRecord;
use crate::report::Outcome;
use crate::runtime::Runtime;
use crate::site::Site;

/// The run that the user means: by its id, a unique prefix of that, or `last`.
pub(crate) fn find_run(runtime: &Runtime, run: &str) -> Result<RunRecord> {
    let (site, history) = (&runtime.site, &runtime.site.history);
    let search = || if run == "last" { history.latest(1) } else { history.with_prefix(run) };
    let mut found = search()?;
    // The search may have found the history damaged. A power cut can also lose a single record.
    if restore_lost_records(runtime)? || found.is_empty() && restore_records(site, run)? {
        found = search()?;
    }
    match (found.pop(), found.is_empty()) {
        (Some(record), true) if !run.is_empty() => up_to_date(site, record?),
        (Some(_), _) => {
            Err(Error::usage(format!("more than one run begins with `{run}`; give more of its id")))
        }
        (None, _) if run == "last" => Err(Error::refused("there has been no run yet")),
        (None, _) => {
            Err(Error::refused(format!("there is no run `{run}`; `treegate log` lists them")))
        }
    }
}

/// The latest runs, newest first. One whose record cannot be read is left out, with a warning.
pub(crate) fn latest_runs(runtime: &Runtime, limit: usize) -> Result<Vec<RunRecord>> {
    let mut records = runtime.site.history.latest(limit)?;
    if restore_lost_records(runtime)? {
        records = runtime.site.history.latest(limit)?;
    }
    records
        .into_iter()
        .filter_map(|record| record.inspect_err(|error| runtime.warn(error.to_string())).ok())
        .map(|record| up_to_date(&runtime.site, record))
        .collect()
}

/// A run is alive only while it holds its lock, whatever its record says. The record of a dead run
/// is normally completed by the next command, but a power cut can lose what points to it.
fn up_to_date(site: &Site, record: RunRecord) -> Result<RunRecord> {
    let is_ours = record.checkout == site.repo.work_tree.to_string_lossy();
    if record.report.outcome != Outcome::Running || !is_ours || site.is_alive(&record.report.run) {
        return Ok(record);
    }
    // It may have ended since its record was read.
    let mut record = site.history.record(&record.report.run)?.unwrap_or(record);
    record.note_death();
    Ok(record)
}
