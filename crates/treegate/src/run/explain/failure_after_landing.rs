//! Telling a change that is broken from one that fails only after another run's.

use crate::candidate::{Captured, Cause};
use crate::error::Result;
use crate::event::Quiet;
use crate::gate::{Judge, Judging, Subject, run_plans};
use crate::git::Author;
use crate::history::LandingMark;
use crate::ids::CommitId;
use crate::report::{GateReport, GateStatus};
use crate::run::frozen::Frozen;

/// Looks among the landings after `mark` for the one that makes `work` fail. That costs one gate
/// run, and a bisection if there were several.
pub(crate) fn find_clash(
    run: &Frozen,
    work: &Captured,
    mark: LandingMark,
    reports: &[GateReport],
) -> Result<Option<Cause>> {
    let history = &run.runtime.site.history;
    let repo = run.repo();
    let to = &run.destination;
    let mut landings = history.landings_since(mark)?;
    let worktree = run.runtime.site.worktree_name();
    landings.retain(|it| it.is_on(&to.target, &worktree) && it.target.mode() == to.target.mode());
    let failed = reports.iter().find(|gate| gate.blocks() && gate.status == GateStatus::Failed);
    let plan = failed.and_then(|it| run.gating.plans().first()?.up_to(&it.name));
    let (Some(plan), Some((last, earlier))) = (plan, landings.split_last()) else {
        return Ok(None);
    };

    let tip = run.tip(run.cancel())?;
    let Some(judge) = run.slots.judge(&tip, &Quiet, run.cancel())? else { return Ok(None) };
    let judge = Judge { judging: Judging::Other, ..judge };
    let base = repo.tree_of(&work.base)?;
    let capture = repo.tree_of(&work.capture)?;
    let changed: Vec<_> = repo.diff(Some(&base), &capture)?.into_iter().map(|it| it.path).collect();
    let passes_on = |onto: &CommitId| -> Result<bool> {
        let tree = repo.merge_trees(&base, &repo.tree_of(onto)?, &capture)?;
        let parent = std::slice::from_ref(onto);
        let candidate = repo.commit(&tree, parent, "treegate: candidate", Author::Treegate)?;
        let subject = Subject { candidate, base: onto.clone() };
        let plans = std::slice::from_ref(&plan);
        let reports = run_plans(&judge, &subject, plans, Some(&changed), &Quiet)?;
        Ok(!reports.iter().any(GateReport::blocks))
    };
    // If the user has edited since the last landing, the failure may be theirs.
    if !passes_on(&work.base)? || repo.tree_of(&last.after)? != tip.tree && passes_on(&last.after)?
    {
        return Ok(None);
    }
    let first = &landings[earlier.partition_point(|it| passes_on(&it.after).unwrap_or(false))];
    run.cancel().check()?;
    let step = history.record(&first.run)?.map(|record| record.report.step);
    Ok(Some(Cause::Clash { run: first.run.clone(), step }))
}
