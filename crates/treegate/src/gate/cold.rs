//! Holding a verdict that was reached with no warm state against the warm one.

use super::Judge;
use crate::config::Gate;
use crate::error::Result;
use crate::report::GateReport;

impl Judge<'_> {
    /// If `gate` has said otherwise under the same `key` in a warm slot, the warm state goes.
    pub(super) fn compare_with_warm(
        &self,
        gate: &Gate,
        key: &str,
        cold: &GateReport,
    ) -> Result<()> {
        let warm = self.known_verdict(gate, key)?;
        let Some(warm) = warm.filter(|it| it.failed() != cold.failed()) else { return Ok(()) };
        self.site.history.forget_passes(key)?;
        self.pool.drop_warm_state()?;
        let [warm, cold] = [&warm, cold].map(|it| if it.failed() { "failed" } else { "passed" });
        self.preparation.events.warn(format!(
            "the cold verdict disagrees with the warm one: gate `{}` {cold} now, and {warm} on the same files \
             before. The warm state is dropped. Unless the gate is flaky, a cache or `setup` was at fault",
            gate.name
        ));
        Ok(())
    }
}
