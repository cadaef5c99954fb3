//! Finding out whether a gate that has failed also fails without the change.

use super::{Judge, Judging, Passes, Subject};
use crate::config::{Gate, View};
use crate::error::Result;
use crate::event::Quiet;
use crate::ids::{CommitId, TreeId};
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

impl Judge<'_> {
    /// Remembers what a gate said of `tree`, which may be the tip that a later change fails on.
    pub(super) fn note_verdict(
        &self,
        gate: &Gate,
        plan: &GatePlan,
        tree: &TreeId,
        report: &GateReport,
    ) -> Result<()> {
        let key = self.verdict_key(gate, plan, tree)?;
        match self.pool.is_cold() {
            true => self.compare_with_warm(gate, &key, report),
            false => self.site.history.add_verdict(&key, report),
        }
    }

    /// Holds the gate that has `failed` against the `tip`. It is `None` if the gate cannot run there.
    ///
    /// Something outside the tree may have changed since the gate last ran there. So it runs again,
    /// unless it failed then with the very output that it has now.
    pub fn without_change(
        self,
        (gate, plan): (&Gate, &GatePlan),
        failed: &GateReport,
        tip: &CommitId,
    ) -> Result<Option<WithoutChange>> {
        let key = self.verdict_key(gate, plan, &self.site.repo.tree_of(tip)?)?;
        let known = self.known_verdict(gate, &key)?;
        if known.is_some_and(|it| compare(failed, &it) == WithoutChange::FailsAlike) {
            return Ok(Some(WithoutChange::FailsAlike));
        }
        let (passes, subject) = (Passes::default(), Subject::unchanged(tip));
        let judge = Judge { passes: &passes, judging: Judging::Other, ..self };
        let on_tip = judge.run_plans(&subject, &[plan.alone(gate)], None, &Quiet)?.pop();
        Ok(on_tip.filter(|it| it.status != GateStatus::Skipped).map(|it| compare(failed, &it)))
    }

    /// What `gate` has last said under that `key`, if that was about the tree alone.
    pub(super) fn known_verdict(&self, gate: &Gate, key: &str) -> Result<Option<GateReport>> {
        // It may have judged that tree as a change from another base.
        let reads_change = gate.view == View::Staged
            || ["TREEGATE_BASE", "TREEGATE_CHANGED"].iter().any(|it| gate.asks_for(it));
        Ok(self.site.history.verdict(key)?.filter(|_| !reads_change))
    }

    fn verdict_key(&self, gate: &Gate, plan: &GatePlan, tree: &TreeId) -> Result<String> {
        let alone = self.with_named_variables(&plan.alone(gate), tree)?;
        self.key_here(gate, &alone.key(&[tree], &[]))
    }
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
