//! Finding out whether a gate that has failed also fails without the change.

use super::plans::run_plans;
use super::verdicts::{known_verdict, verdict_key};
use super::{Judge, Judging, Passes, Subject};
use crate::config::Gate;
use crate::error::Result;
use crate::event::Quiet;
use crate::ids::CommitId;
use crate::plan::GatePlan;
use crate::process::Log;
use crate::report::{GateReport, GateStatus};

/// How a gate does without the change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithoutChange {
    Passes,
    FailsDifferently,
    FailsAlike,
    /// It fails both ways with no output, so nothing tells whether the cause is the same.
    FailsSilently,
}

/// Holds the gate that has `failed` against the `tip`. It is `None` if the gate cannot run there.
///
/// Something outside the tree may have changed since the gate last ran there. So it runs again,
/// unless it failed then with the very output that it has now.
pub(crate) fn without_change(
    judge: Judge<'_>,
    (gate, plan): (&Gate, &GatePlan),
    failed: &GateReport,
    tip: &CommitId,
) -> Result<Option<WithoutChange>> {
    let key = verdict_key(&judge, gate, plan, &judge.site.repo.tree_of(tip)?)?;
    let known = known_verdict(&judge, gate, &key)?;
    if known.is_some_and(|it| compare(failed, &it) == WithoutChange::FailsAlike) {
        return Ok(Some(WithoutChange::FailsAlike));
    }
    let passes = Passes::default();
    let subject = Subject::unchanged(tip);
    let judge = Judge { passes: &passes, judging: Judging::Other, ..judge };
    let on_tip = run_plans(&judge, &subject, &[plan.alone(gate)], None, &Quiet)?.pop();
    Ok(on_tip.filter(|it| it.status != GateStatus::Skipped).map(|it| compare(failed, &it)))
}

fn compare(with: &GateReport, without: &GateReport) -> WithoutChange {
    let essence =
        |it: &GateReport| Log::open(it.log.as_ref()?.as_ref(), &Quiet).ok()?.essence().ok();
    match essence(with).zip(essence(without)) {
        _ if !without.failed() => WithoutChange::Passes,
        Some((ours, theirs)) if ours == theirs && with.reason == without.reason => {
            if ours.is_empty() { WithoutChange::FailsSilently } else { WithoutChange::FailsAlike }
        }
        _ => WithoutChange::FailsDifferently,
    }
}
