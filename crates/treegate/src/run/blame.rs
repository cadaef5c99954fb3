//! Telling a change that is broken from a tip that was broken already.

use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::{Cause, GateFailure, Stop};
use crate::error::Result;
use crate::event::{Quiet, Stage, stage};
use crate::gate::WithoutChange;
use crate::git::UNCOMMITTED;
use crate::ids::CommitId;
use crate::report::GateReport;

impl Frozen {
    /// Notes, for each gate that has failed, whether it also fails without the change. The run has
    /// left the queue by now, so nobody waits for this.
    pub fn blame(&self, mut stop: Stop, cancel: &CancelToken) -> Stop {
        if let Stop::GateFailed(failure) = &mut stop
            && let Some(tip) = failure.onto.clone()
            && let Err(error) = self.compare_with_tip(failure, &tip, cancel)
            && !cancel.is_cancelled()
        {
            self.events().warn(format!("the gate could not be tried without the change: {error}"));
        }
        stop
    }

    /// Whether the user's uncommitted edits are all that makes the gates fail. Each gate then fails
    /// in the same way without the change, and passes without those edits.
    pub fn is_due_to_uncommitted_edits(&self, failure: &GateFailure) -> Result<bool> {
        let (Some(Cause::Tip { explains_all: true, .. }), Some(tip)) =
            (&failure.cause, &failure.onto)
        else {
            return Ok(false);
        };
        let Some(head) = self.repo().parent_if_begun(tip, UNCOMMITTED)? else { return Ok(false) };
        for report in failure.blocking() {
            if self.try_gate_on(&head, report, self.cancel())? != Some(WithoutChange::Passes) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn compare_with_tip(
        &self,
        failure: &mut GateFailure,
        tip: &CommitId,
        cancel: &CancelToken,
    ) -> Result<()> {
        let repo = self.repo();
        let mut findings = Vec::new();
        for report in failure.reports.iter_mut().filter(|report| report.blocks()) {
            let finding = self.try_gate_on(tip, report, cancel)?;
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
            failure.cause = is_the_tips.then(|| Cause::Tip {
                run: self.id().clone(),
                uncommitted,
                explains_all,
            });
        }
        Ok(())
    }

    /// How the gate that has `failed` does on `commit`. It is `None` if that is not to be found out.
    fn try_gate_on(
        &self,
        commit: &CommitId,
        failed: &GateReport,
        cancel: &CancelToken,
    ) -> Result<Option<WithoutChange>> {
        let plans = self.gates.gating.plans().iter();
        let mut gates = plans.flat_map(|plan| plan.gates().iter().map(move |gate| (gate, plan)));
        let found =
            gates.find(|(gate, plan)| gate.blame && plan.skipped(gate, None).name == failed.name);
        let Some(gate) = found else { return Ok(None) };
        stage(self.events(), Stage::Blame, || {
            let judge = self.judge(&self.tip(&[], cancel)?, &Quiet, cancel)?;
            judge.map_or(Ok(None), |judge| judge.without_change(gate, failed, commit))
        })
    }
}
