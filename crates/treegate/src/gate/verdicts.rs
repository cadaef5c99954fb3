//! What each gate has last said of a tree. That explains later failures, and never stands in for a gate.

use super::Judge;
use super::cache::key_here;
use super::mentions::with_named_variables;
use crate::config::{Gate, GitView};
use crate::error::Result;
use crate::ids::TreeId;
use crate::plan::GatePlan;
use crate::report::GateReport;

/// Remembers what a gate said of `tree`, which may be the tip that a later change fails on.
pub(super) fn note_verdict(
    judge: &Judge<'_>,
    gate: &Gate,
    plan: &GatePlan,
    tree: &TreeId,
    report: &GateReport,
) -> Result<()> {
    let key = verdict_key(judge, gate, plan, tree)?;
    match judge.pool.is_cold() {
        true => compare_with_warm(judge, gate, &key, report),
        false => judge.site.history.add_verdict(&key, report),
    }
}

/// What `gate` has last said under that `key`, if that was about the tree alone.
pub(super) fn known_verdict(
    judge: &Judge<'_>,
    gate: &Gate,
    key: &str,
) -> Result<Option<GateReport>> {
    // It may have judged that tree as a change from another base.
    let reads_change = gate.view == GitView::Staged
        || ["TREEGATE_BASE", "TREEGATE_CHANGED"].iter().any(|it| gate.asks_for(it));
    Ok(judge.site.history.verdict(key)?.filter(|_| !reads_change))
}

pub(super) fn verdict_key(
    judge: &Judge<'_>,
    gate: &Gate,
    plan: &GatePlan,
    tree: &TreeId,
) -> Result<String> {
    let alone = with_named_variables(judge, &plan.alone(gate), tree)?;
    key_here(judge, gate, &alone.key(&[tree], &[]))
}

/// If `gate` has said otherwise under the same `key` in a warm slot, the warm state goes.
fn compare_with_warm(judge: &Judge<'_>, gate: &Gate, key: &str, cold: &GateReport) -> Result<()> {
    let warm = known_verdict(judge, gate, key)?;
    let Some(warm) = warm.filter(|it| it.failed() != cold.failed()) else { return Ok(()) };
    judge.site.history.forget_passes(key)?;
    judge.pool.drop_warm_state()?;
    let [warm, cold] = [&warm, cold].map(|it| if it.failed() { "failed" } else { "passed" });
    judge.preparation.events.warn(format!(
        "the cold verdict disagrees with the warm one: gate `{}` {cold} now, and {warm} on the same files \
         before. The warm state is dropped. Unless the gate is flaky, a cache or `setup` was at fault",
        gate.name
    ));
    Ok(())
}
