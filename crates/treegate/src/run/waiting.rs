//! What a run waits for without a slot's seat: the tasks that it comes after, and the end of a usage limit.

use std::time::{Duration, SystemTime};

use super::frozen::Frozen;
use crate::error::{Error, Result};
use crate::event::{Stage, stage};
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::periodic::Pace;
use crate::report::{Land, Outcome, RunKind};
use crate::request::{Kind, Part};
use crate::site::Site;

/// With so many waits behind it, a run gives up. Where no reset is named, they take about eight hours.
const MAX_WAITS: u32 = 100;
/// The two clocks may differ.
const MARGIN: Duration = Duration::from_secs(2);
/// A machine's sleep does not count in a pause, so the time of day is looked at this often.
const LOOK: Duration = Duration::from_secs(10);

/// How far a task has come that another is to follow.
enum Standing {
    /// It is running, or awaits the user's decision.
    Open,
    /// This run has landed it, or has found nothing to do.
    Done(Box<RunRecord>),
    GivenUp,
}

/// Returns when each task that the run comes after has landed.
pub(super) fn for_earlier_tasks(run: &Frozen) -> Result<()> {
    let after = &run.request.options.after;
    if after.is_empty() {
        return Ok(());
    }
    run.arrival().take();
    run.runtime.announce_start(run.id());
    stage(run.events(), Stage::After, || after.iter().try_for_each(|it| for_task(run, it)))
}

fn for_task(run: &Frozen, earlier: &RunId) -> Result<()> {
    let site = &run.runtime.site;
    let pace = Pace::new(Duration::from_millis(50));
    let mut seen = None;
    loop {
        let revision = Some(site.history.revision()?);
        if std::mem::replace(&mut seen, revision) != revision {
            match standing(site, earlier)? {
                Standing::Open => {}
                Standing::Done(landed) => return require_same_target(run, &landed),
                Standing::GivenUp => {
                    return Err(Error::refused(format!(
                        "run {earlier}, which this one was to follow, has been dropped or undone, so nothing was started"
                    )));
                }
            }
        }
        run.cancel().pause(pace.interval())?;
    }
}

fn standing(site: &Site, earlier: &RunId) -> Result<Standing> {
    let history = &site.history;
    let mut firsts = Vec::from_iter(history.record(earlier)?);
    let attempt = firsts.first().filter(|it| matches!(it.request.part(), Some(Part::Attempt(_))));
    let group = attempt.and_then(|it| it.report.pipeline.as_ref()).unwrap_or(earlier);
    if let Some(group) = history.group(group)? {
        // A pipeline that has failed can be resumed, and is in no inbox.
        if group.report.outcome == Outcome::Running
            || group.report.kind == RunKind::Pipeline && !group.report.has_succeeded()
        {
            return Ok(Standing::Open);
        } else if group.report.kind == RunKind::Pipeline {
            return Ok(Standing::Done(group.into()));
        }
        firsts = history.steps_of(&group.report.run)?;
    }

    // Of the attempts of `--best-of`, one is enough.
    let undone = history.undone()?;
    let mut standing = Standing::GivenUp;
    for first in firsts {
        let mut runs = history.with_descendants(first)?;
        runs.retain(|it| !matches!(it.request.kind, Kind::ApplyPart));
        let is_open =
            |it: &RunRecord| it.report.outcome == Outcome::Running || it.awaits_decision();
        let is_done = |it: &RunRecord| match it.report.outcome {
            Outcome::Landed => !undone.contains_key(&it.report.run),
            outcome => outcome == Outcome::Unchanged && !it.report.awaits_reply,
        };
        if runs.iter().any(is_open) {
            standing = Standing::Open;
        } else if let Some(done) = runs.into_iter().rfind(is_done) {
            return Ok(Standing::Done(done.into()));
        }
    }
    Ok(standing)
}

/// A change that has landed elsewhere is not in the tip that the run would start from.
fn require_same_target(run: &Frozen, RunRecord { report, .. }: &RunRecord) -> Result<()> {
    let own = run.request.options.branch.as_ref().filter(|_| run.destination.land == Land::Branch);
    match &report.branch {
        Some(branch) if report.land == Land::Branch && own != Some(branch) => {
            Err(Error::refused(format!(
                "run {} has landed on the branch `{branch}`, so this one would start without its change; continue this one with `--branch {branch}`",
                report.run
            )))
        }
        _ => Ok(()),
    }
}

/// When to try again after `error`, if that is a usage limit and nobody is there to decide.
pub(super) fn end_of_limit(run: &Frozen, error: &Error) -> Option<SystemTime> {
    let Error::RateLimited { retry_at, .. } = error else { return None };
    retry_at.filter(|_| run.runtime.is_unattended && run.recorder.waits() < MAX_WAITS)
}

pub(super) fn for_limit(run: &Frozen, until: SystemTime) -> Result<()> {
    run.arrival().take();
    run.recorder.waits_until(Some(until));
    let waited = stage(run.events(), Stage::Limit, || {
        while let Ok(left) = (until + MARGIN).duration_since(SystemTime::now()) {
            run.cancel().pause(left.min(LOOK))?;
        }
        Ok(())
    });
    run.recorder.waits_until(None);
    waited
}
