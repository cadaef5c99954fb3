//! What a run waits for without a slot's seat: the tasks that it comes after, and the end of a usage limit.

use std::time::{Duration, SystemTime};

use super::frozen::Frozen;
use crate::error::{Error, Result};
use crate::event::{Stage, stage};
use crate::history::{RunRecord, Target};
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
    /// These runs have landed it, or have found nothing to do.
    Done(Vec<RunId>),
    GivenUp,
}

/// Returns when each task that the run comes after has landed.
pub(super) fn for_earlier_tasks(run: &Frozen) -> Result<()> {
    let after = &run.request.options.after;
    if after.is_empty() {
        return Ok(());
    }
    for earlier in after.iter().map(|it| run.runtime.site.history.record(it)) {
        // It is better to hear this now than in the morning.
        if let Some(RunRecord { report, .. }) = earlier?
            && report.outcome == Outcome::Running
            && report.land == Land::Files
            && run.destination.target != Target::Files
        {
            return Err(Error::refused(format!(
                "run {} is to land as files, which a commit or a branch would not have; give both the same `--land`",
                report.run
            )));
        }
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
                Standing::Done(runs) => return require_in_tip(run, &runs),
                Standing::GivenUp => {
                    return Err(Error::refused(format!(
                        "run {earlier}, which this one was to follow, has been dropped or undone; `continue` starts this one without it"
                    )));
                }
            }
        }
        run.cancel().pause(pace.interval())?;
    }
}

pub(crate) fn is_given_up(site: &Site, earlier: &RunId) -> Result<bool> {
    Ok(matches!(standing(site, earlier)?, Standing::GivenUp))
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
            let steps = history.steps_of(&group.report.run)?.into_iter().map(|it| it.report);
            return Ok(Standing::Done(
                steps.filter(|it| !it.is_private()).map(|it| it.run).collect(),
            ));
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
        } else if runs.iter().any(is_done) {
            return Ok(Standing::Done(
                runs.into_iter().filter(is_done).map(|it| it.report.run).collect(),
            ));
        }
    }
    Ok(standing)
}

/// A change that has landed elsewhere is not in the tip that the run would start from.
fn require_in_tip(run: &Frozen, landed: &[RunId]) -> Result<()> {
    let site = &run.runtime.site;
    let repo = run.repo();
    let target = &run.destination.target;
    let mut landings = site.history.landings_of(landed)?;
    landings.retain(|it| {
        !it.is_on(target, &site.worktree_name())
            || it.target == Target::Files && *target != Target::Files
    });
    let Some(last) = landings.last() else { return Ok(()) };
    let tip = run.tip(run.cancel())?;
    let commit =
        if last.target == Target::Files { last.committed.as_ref() } else { Some(&last.after) };
    let changes = landings.iter().map(|it| it.sides(repo)).collect::<Result<Vec<_>>>()?;
    let has_lines =
        |[old, new]: [_; 2]| repo.merge_trees(&old, &tip.tree, &new).is_ok_and(|it| it == tip.tree);
    if commit.is_some_and(|it| repo.is_ancestor(it, &tip.head.commit).unwrap_or(false))
        || repo.sum_of_changes(&changes)?.is_some_and(has_lines)
    {
        return Ok(());
    }
    let cure = match &last.target {
        Target::Ref { remote: Some(it), .. } => {
            format!(
                "merge its pull request, or continue this run with `--land pr --base {}`",
                it.branch
            )
        }
        Target::Ref { name, .. } => {
            format!("merge the branch `{name}`, or continue this run with `--branch {name}`")
        }
        Target::Files if commit.is_none() => "commit it, and then continue this run".to_owned(),
        _ => "merge its commit, and then continue this run".to_owned(),
    };
    Err(Error::refused(format!(
        "run {} has landed, but not where this one would start; {cure}",
        last.run
    )))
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
