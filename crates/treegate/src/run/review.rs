//! What only the user may do: release a hold, and let a protected path change.

use super::RunSpec;
use crate::error::{Error, Result};
use crate::history::RunRecord;
use crate::process;
use crate::site::Site;

impl RunSpec {
    /// The same request, now that the user has seen what `record` was held for.
    pub(super) fn releasing(self, record: &RunRecord) -> Self {
        Self { reviewed: [&record.reviewed[..], &record.report.held_for].concat(), ..self }
    }

    /// Fails if a worker has made the request, and it is one of those.
    pub(super) fn require_user(&self, site: &Site) -> Result<()> {
        let what = match (self.step.allow_protected, self.reviewed.is_empty()) {
            (_, false) => "release a hold",
            (true, _) => "let protected paths change",
            _ => return Ok(()),
        };
        let (ancestors, own) = (process::ancestors(), std::env::var("TREEGATE_RUN").ok());
        for run in site.unfinished_runs().iter().filter(|run| site.is_alive(run)) {
            let process = site.history.record(run)?.and_then(|record| record.process);
            if own.as_deref() == Some(run.as_str())
                || process.is_some_and(|it| ancestors.contains(&it))
            {
                return Err(Error::refused(format!(
                    "only the user can {what}, and this command is part of run {run}; type it in a terminal of your own"
                )));
            }
        }
        Ok(())
    }
}
