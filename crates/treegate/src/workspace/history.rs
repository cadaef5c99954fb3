//! Reading the history.

use std::io::Write;

use super::Workspace;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::report::{FlakyGate, Report};
use crate::run::{find_run, latest_runs};

impl Workspace {
    /// The latest `limit` runs of the repository, newest first.
    pub fn log(&self, limit: usize) -> Result<Vec<Report>> {
        Ok(latest_runs(&self.runtime, limit)?.into_iter().map(|record| record.report).collect())
    }

    /// The gates that have failed and then passed, those that did so most often first.
    pub fn flaky_gates(&self) -> Result<Vec<FlakyGate>> {
        self.runtime.site.history.flaky_gates()
    }

    /// A run's report. `run` is an id, a unique prefix of one, or `last`.
    pub fn show(&self, run: &str) -> Result<Report> {
        Ok(find_run(&self.runtime, run)?.report)
    }

    /// A run's events, in order.
    pub fn events(&self, run: &str) -> Result<Vec<Event>> {
        self.runtime.site.history.events(&self.show(run)?.run)
    }

    /// Streams a run's change as a patch that `git apply` accepts.
    pub fn diff(&self, run: &str, to: &mut dyn Write) -> Result<()> {
        let (record, repo) = (find_run(&self.runtime, run)?, &self.runtime.site.repo);
        let work = record.work.ok_or_else(|| {
            Error::refused(format!("run {} has no saved work", record.report.run))
        })?;
        repo.write_patch(&repo.tree_of(&work.base)?, &repo.tree_of(&work.capture)?, to)
    }
}
