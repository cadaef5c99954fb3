//! Making records again from the runs' refs, when the history has lost them.

use crate::error::Result;
use crate::event::Emit;
use crate::fs;
use crate::git::RefName;
use crate::history::{ChangeKind, RunRecord, Work};
use crate::ids::{RunId, StepId};
use crate::report::{Failure, Land, Outcome};
use crate::request::{Kind, Options, Request, Worker};
use crate::runtime::Runtime;
use crate::site::Site;

/// The kind of error in such a record.
pub(crate) const RECORD_LOST: &str = "record_lost";

const OPTIONS: &str = "options.json";
const OPTIONS_LOST: &str = "that run's options were lost with its record, so any gates that it was given with `--gate` do not run";

/// Older runs are restored only when they are asked for by their ids.
const MAX_RESTORED: usize = 1000;

/// Keeps a run's options outside the history too, so that no gate or rule of its own is lost with that.
pub(super) fn keep_options(site: &Site, record: &RunRecord) -> Result<()> {
    let folder = site.log_dir(&record.report.run);
    fs::own_dir(&folder)
        .and_then(|()| fs::replace_json(&folder.join(OPTIONS), &record.request.options))
}

/// If this process has set a damaged history aside, this says so and fills the new one. It returns
/// whether it did.
pub(crate) fn restore_lost_records(runtime: &Runtime) -> Result<bool> {
    let Some(kept) = runtime.site.history.take_set_aside() else { return Ok(false) };
    runtime.warn(format!(
        "the history was damaged, so it is set aside as {}; the runs' work is still in their refs",
        kept.display()
    ));
    restore_records(&runtime.site, "").map(|_| true)
}

/// Restores the runs whose ids begin with `prefix`, and returns whether there were any.
pub(crate) fn restore_records(site: &Site, prefix: &str) -> Result<bool> {
    let mut records = Vec::new();
    for name in site.repo.refs("refs/treegate/runs/")? {
        let id = name.as_str().rsplit('/').next().filter(|id| id.starts_with(prefix));
        // A live run writes its own record again.
        if let Some(run) = id.and_then(RunId::parse).filter(|run| !site.is_alive(run))
            && site.history.record(&run)?.is_none()
        {
            // A ref that is broken too has nothing to give.
            records.extend(from_ref(site, run).ok().flatten());
        }
    }
    // The run that a crash cut short is the last, even if it applied older work.
    let unfinished = site.unfinished_runs();
    records.sort_by_key(|(record, _)| {
        (unfinished.contains(&record.report.run), record.report.started)
    });
    let is_any = !records.is_empty();
    for (mut record, work) in records.split_off(records.len().saturating_sub(MAX_RESTORED)) {
        if record.set_work(&site.repo, work).is_ok() {
            site.history.save(&record)?;
        }
    }
    Ok(is_any)
}

/// `None` for a merge, whose ref is a commit of the user's branch.
fn from_ref(site: &Site, run: RunId) -> Result<Option<(RunRecord, Work)>> {
    let repo = &site.repo;
    let Some(capture) = repo.find(&RefName::run(&run))? else { return Ok(None) };
    let Some(base) = repo.parent_if_begun(&capture, "treegate: ")? else { return Ok(None) };
    let message =
        "its record was lost, so only its work is known, not whether that landed".to_owned();
    let written = repo
        .ref_files(&RefName::run(&run))
        .first()
        .and_then(|it| it.metadata().ok()?.modified().ok());
    let kept = fs::read_json::<Options>(&site.log_dir(&run).join(OPTIONS));
    let warning = kept.is_none().then(|| OPTIONS_LOST.to_owned());
    // Nothing tells whose work it is then.
    let Options { gates, scope, by_agent, .. } =
        kept.unwrap_or(Options { by_agent: true, ..Options::default() });
    let options =
        Options { name: StepId::new("restored"), gates, scope, by_agent, ..Options::default() };
    let mut record =
        RunRecord::new(run, Request::new(Kind::Work(Worker::Caller), options), &base, repo);
    record.process = None;
    record.report.warnings.extend(warning);
    record.report.outcome = Outcome::Interrupted;
    record.report.land = Land::None;
    record.report.started = written.map_or_else(|| repo.commit_time(&capture), Ok)?;
    record.report.error = Some(Failure { kind: RECORD_LOST.to_owned(), message, cause: None });
    Ok(Some((record, Work::new(base, capture, ChangeKind::Work))))
}
