//! How a run learns that its change has landed, when another process landed or recovered it.
//!
//! Whoever completes a landing leaves a receipt for each of its runs. Receipts are written and read
//! under the lane's lock, and a rollback takes them away again.

use super::Turn;
use super::journal::Journal;
use crate::error::Result;
use crate::fs;
use crate::history::Landing;
use crate::ids::RunId;

/// The proof that a run's change is in its target.
#[must_use]
pub(crate) struct Landed(Box<Landing>);

impl Landed {
    /// For the last change in a landing that is complete.
    pub(super) fn of(journal: &Journal) -> Self {
        Self(Box::new(journal.last().clone()))
    }

    pub fn landing(&self) -> &Landing {
        &self.0
    }
}

impl Turn<'_> {
    pub fn receipt(&self, run: &RunId) -> Option<Landed> {
        fs::read_json(&self.site.receipt_path(run)).map(Landed)
    }

    /// Tells the runs and the history of a landing that is complete. Doing so twice changes nothing.
    pub(super) fn record(&self, journal: &Journal) -> Result<()> {
        for landing in journal.landings.iter().filter(|it| self.site.live_path(&it.run).exists()) {
            fs::replace_json(&self.site.receipt_path(&landing.run), landing)?;
        }
        // Runs land together only if they have the same history.
        let run = &journal.last().run;
        self.site.with_history_of(run, |history| history.add_landings(&journal.landings))
    }

    /// A power cut can take the receipts, and damage can take the history, so either one counts.
    pub(super) fn is_recorded(&self, journal: &Journal) -> Result<bool> {
        let run = &journal.last().run;
        // The commit of a landing is recorded on top of the landing itself.
        let is_it = |landing: &Landing| landing.committed == journal.last().committed;
        Ok(self.receipt(run).is_some_and(|it| is_it(it.landing()))
            || self
                .site
                .with_history_of(run, |history| history.landing(run))?
                .is_some_and(|it| is_it(&it)))
    }

    pub(super) fn withdraw_receipts(&self, journal: &Journal) -> Result<()> {
        let mut runs = journal.landings.iter().rev().map(|landing| &landing.run);
        runs.try_for_each(|run| fs::remove_file(&self.site.receipt_path(run)))
    }
}
