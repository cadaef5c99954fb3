//! Telling a change that is broken from a tip that was broken already.

use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::{Cause, GateFailure, Stop};
use crate::error::Result;
use crate::event::{Quiet, Stage, stage};
use crate::gate::WithoutChange;
use crate::git::UNCOMMITTED;
use crate::ids::CommitId;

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

    fn compare_with_tip(
        &self,
        failure: &mut GateFailure,
        tip: &CommitId,
        cancel: &CancelToken,
    ) -> Result<()> {
        let (repo, to) = (self.repo(), &self.destination);
        let mut findings = Vec::new();
        for report in failure.reports.iter_mut().filter(|report| report.blocks()) {
            let plans = self.gates.gating.plans().iter();
            let mut gates =
                plans.flat_map(|plan| plan.gates().iter().map(move |gate| (gate, plan)));
            let found = gates
                .find(|(gate, plan)| gate.blame && plan.skipped(gate, None).name == report.name);
            let compare = |gate| {
                let now = to.lane.lock_unless(cancel, self.events())?.tip(&to.target)?;
                let judge = self.judge(&now, &Quiet, cancel)?;
                judge.map_or(Ok(None), |judge| judge.without_change(gate, report, tip))
            };
            let finding = found.map(|gate| stage(self.events(), Stage::Blame, || compare(gate)));
            let finding = finding.transpose()?.flatten();
            report.fails_without_change = finding.map(|it| it != WithoutChange::Passes);
            findings.push(finding);
        }
        if failure.blocking().any(|report| report.fails_without_change == Some(true)) {
            let head = repo.parent_if_begun(tip, UNCOMMITTED)?.unwrap_or(tip.clone());
            let edits = repo.diff(Some(&repo.tree_of(&head)?), &repo.tree_of(tip)?)?;
            let uncommitted: Vec<_> = edits.iter().map(|edit| edit.path.to_path_buf()).collect();
            // A silent gate that fails on a clean tip, such as `test -f out`, is usually the very
            // thing that the step is to bring about.
            let explains_all = findings.iter().all(|finding| match finding {
                Some(WithoutChange::FailsAlike) => true,
                Some(WithoutChange::FailsSilently) => !uncommitted.is_empty(),
                _ => false,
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
}
