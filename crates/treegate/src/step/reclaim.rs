//! What every command does first: clearing up after processes that died. Landings come first,
//! then unsaved work, then the runs' records.

use std::time::SystemTime;

use super::Engine;
use super::save::save_work;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::event::{Emit, Event, EventKind};
use crate::fs::Lock;
use crate::ids::RunId;
use crate::land::Lane;
use crate::pool::{Lease, SlotState};
use crate::report::Outcome;
use crate::sandbox::remove_leftover_container;
use crate::snapshot::Writer;

impl Engine {
    pub fn reclaim(&self, config: &Config) -> Result<()> {
        let site = &self.site;
        // Listed first, so that a run that dies meanwhile is not closed before its work is saved.
        let dead: Vec<_> =
            site.unfinished_runs().into_iter().filter(|run| !site.is_alive(run)).collect();
        for lane in Lane::all(site).iter().filter(|lane| lane.is_mid_landing()) {
            // A held lock means a live landing, or someone else's recovery, which is worth waiting for.
            if dead.is_empty() {
                lane.try_lock(self).map(drop)
            } else {
                lane.lock(self).map(drop)
            }?;
        }
        for lease in self.pool(config)?.abandoned()? {
            // One slot's trouble must not stop every command.
            if let Err(error) = self.reclaim_slot(lease) {
                self.warn(error.to_string());
            }
        }
        dead.iter().try_for_each(|run| self.close_dead_run(run))
    }

    fn reclaim_slot(&self, mut lease: Lease) -> Result<()> {
        remove_leftover_container(lease.dir());
        let (run, base, placed) = match lease.state().clone() {
            SlotState::Working { run, base, placed } => (run, base, placed),
            // A git that the dead run started may still be writing there.
            SlotState::Preparing(_) => return lease.destroy(),
            SlotState::Idle | SlotState::InUse(_) => return Ok(()),
        };
        let saved = save_work(&self.site, &mut lease, &run, &base, &placed, Writer::Anyone)?;
        if let Some(mut record) = self.site.history.record(&run)? {
            record.set_work(&self.site, saved.work)?;
            self.site.history.save(&record)?;
        }
        self.warn(format!(
            "run {run} was killed; its work is saved, and `treegate show {run}` tells of it"
        ));
        lease.register(&base)
    }

    fn close_dead_run(&self, run: &RunId) -> Result<()> {
        let site = &self.site;
        let Some(lock) = Lock::try_acquire(&site.live_path(run))? else { return Ok(()) };
        if let Some(mut record) =
            site.history.record(run)?.filter(|record| record.report.outcome == Outcome::Running)
        {
            let mut failure = Error::interrupted().failure();
            failure.message.push_str(": its process died");
            (record.report.outcome, record.report.error) = (Outcome::Interrupted, Some(failure));
            site.history.save(&record)?;
            let kind = EventKind::Finished { outcome: Outcome::Interrupted };
            site.history.append(
                run,
                &Event {
                    run: Some(run.clone()),
                    step: Some(record.report.step),
                    time: SystemTime::now(),
                    kind,
                },
            )?;
        }
        lock.remove()
    }
}
