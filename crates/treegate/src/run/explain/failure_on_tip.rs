//! Telling a change that is broken from a tip that was broken already.

use crate::cancel::CancelToken;
use crate::candidate::{Cause, GateFailure, Stop};
use crate::error::Result;
use crate::event::{Quiet, Stage, stage};
use crate::gate::{WithoutChange, without_change};
use crate::git::UNCOMMITTED;
use crate::ids::CommitId;
use crate::report::GateReport;
use crate::run::frozen::Frozen;

/// Notes, for each gate that has failed, whether it also fails without the change.
pub(crate) fn blame(run: &Frozen, mut stop: Stop, cancel: &CancelToken) -> Stop {
    if let Stop::GateFailed(failure) = &mut stop
        && let Some(tip) = failure.onto.clone()
        && let Err(error) = compare_with_tip(run, failure, &tip, cancel)
        && !cancel.is_cancelled()
    {
        run.events().warn(format!("the gate could not be tried without the change: {error}"));
    }
    stop
}

/// Whether the user's uncommitted edits are all that makes the gates fail. Each gate then fails
/// in the same way without the change, and passes without those edits.
pub(crate) fn is_due_to_uncommitted_edits(run: &Frozen, failure: &GateFailure) -> Result<bool> {
    let (Some(Cause::Tip { explains_all: true, .. }), Some(tip)) = (&failure.cause, &failure.onto)
    else {
        return Ok(false);
    };
    let Some(head) = run.repo().parent_if_begun(tip, UNCOMMITTED)? else { return Ok(false) };
    for report in failure.blocking() {
        if try_gate_on(run, &head, report, run.cancel())? != Some(WithoutChange::Passes) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn compare_with_tip(
    run: &Frozen,
    failure: &mut GateFailure,
    tip: &CommitId,
    cancel: &CancelToken,
) -> Result<()> {
    let repo = run.repo();
    let mut findings = Vec::new();
    for report in failure.reports.iter_mut().filter(|report| report.blocks()) {
        let finding = try_gate_on(run, tip, report, cancel)?;
        report.fails_without_change = finding.map(|it| it != WithoutChange::Passes);
        findings.push(finding);
    }
    if failure.blocking().any(|report| report.fails_without_change == Some(true)) {
        let head = repo.parent_if_begun(tip, UNCOMMITTED)?.unwrap_or(tip.clone());
        let edits = repo.diff(Some(&repo.tree_of(&head)?), &repo.tree_of(tip)?)?;
        let uncommitted: Vec<_> = edits.iter().map(|edit| edit.path.to_path_buf()).collect();
        let explains_all = findings.iter().all(|finding| {
            matches!(finding, Some(WithoutChange::FailsAlike | WithoutChange::FailsSilently))
        });
        // With other output and nothing uncommitted, the step may just not be finished.
        let is_the_tips =
            !uncommitted.is_empty() || findings.contains(&Some(WithoutChange::FailsAlike));
        failure.cause = is_the_tips.then_some(Cause::Tip { uncommitted, explains_all });
    }
    Ok(())
}

/// How the gate that has `failed` does on `commit`. It is `None` if that is not to be found out.
fn try_gate_on(
    run: &Frozen,
    commit: &CommitId,
    failed: &GateReport,
    cancel: &CancelToken,
) -> Result<Option<WithoutChange>> {
    let plans = run.gating.plans().iter();
    let mut gates = plans.flat_map(|plan| plan.gates().iter().map(move |gate| (gate, plan)));
    let found =
        gates.find(|(gate, plan)| gate.blame && plan.skipped(gate, None).name == failed.name);
    let Some(gate) = found else { return Ok(None) };
    stage(run.events(), Stage::Blame, || {
        let judge = run.slots.judge(&run.tip(cancel)?, &Quiet, cancel)?;
        judge.map_or(Ok(None), |judge| without_change(judge, gate, failed, commit))
    })
}
