//! What every command does first: clearing up after processes that died. Landings come first,
//! then unsaved work, then the runs' records.

use std::time::SystemTime;

use super::capture::{Start, save_work};
use super::notify::notify;
use super::restore::restore_lost_records;
use crate::cancel::CancelToken;
use crate::config::Config;
use crate::error::Result;
use crate::event::{Emit, Event, EventKind};
use crate::fs::Lock;
use crate::history::History;
use crate::ids::RunId;
use crate::land::Lane;
use crate::pool::{Lease, SlotState};
use crate::report::{Outcome, Report};
use crate::runtime::Runtime;

pub(crate) fn reclaim(runtime: &Runtime, config: &Config, cancel: &CancelToken) -> Result<()> {
    let site = &runtime.site;
    restore_lost_records(runtime)?;
    // They are listed first, so that a run that dies meanwhile is not closed before its work is saved.
    let dead: Vec<_> =
        site.unfinished_runs().into_iter().filter(|run| !site.is_alive(run)).collect();
    for lane in Lane::all(site).iter().filter(|lane| lane.is_mid_landing()) {
        // If a run has died, a held lock may mean that another process is recovering its landing.
        // That is worth waiting for, and a live landing is not.
        if dead.is_empty() {
            lane.try_lock(runtime).map(drop)
        } else {
            lane.lock_unless(cancel, runtime).map(drop)
        }?;
    }
    let pool = runtime.pool(config)?;
    for lease in pool.abandoned()? {
        // One slot's trouble must not stop every command.
        if let Err(error) = reclaim_slot(runtime, lease) {
            runtime.warn(error.to_string());
        }
    }
    pool.remove_cold_leftover()?;
    // A ref too many loses nothing.
    if let Err(error) = site.repo.release_bases_if_due() {
        tracing::debug!("no base is released: {error}");
    }
    dead.iter().try_for_each(|run| close_dead_run(runtime, config, run))?;
    restore_lost_records(runtime).map(drop)
}

fn reclaim_slot(runtime: &Runtime, mut lease: Lease) -> Result<()> {
    let site = &runtime.site;
    if !lease.remove_leftovers() {
        // The container may still be writing there, so no gate may have that slot again.
        runtime.warn(
            "the container of a killed run could not be removed; its name begins with `treegate-`"
                .into(),
        );
        return lease.destroy();
    }
    let (run, base, placed, carried, rebase) = match lease.state().clone() {
        SlotState::Working { run, base, placed, carried, rebase } => {
            (run, base, placed, carried, rebase)
        }
        // A git that the dead run started may still be writing there.
        SlotState::Preparing(_) => return lease.destroy(),
        SlotState::Idle | SlotState::InUse(_) => return Ok(()),
    };
    let start = Start {
        base: &base,
        placed: &placed,
        carried: carried.as_ref(),
        rebase: rebase.as_deref(),
    };
    let saved = save_work(site, &mut lease, &run, start)?;
    site.with_history_of(&run, |history| {
        let Some(mut record) = history.record(&run)? else { return Ok(()) };
        record.set_work(&site.repo, saved.work)?;
        history.save(&record)
    })?;
    runtime.warn(format!(
        "run {run} was killed; its work is saved, and `treegate show {run}` tells of it"
    ));
    Ok(())
}

fn close_dead_run(runtime: &Runtime, config: &Config, run: &RunId) -> Result<()> {
    let site = &runtime.site;
    let Some(lock) = Lock::try_acquire(&site.live_path(run))? else { return Ok(()) };
    let report = site.with_history_of(run, |history| record_end(history, run))?;
    site.end_run(run, lock)?;
    if let Some((report, program)) = report.zip(runtime.notifier(config)) {
        notify(site, &program, &report).into_iter().for_each(|warning| runtime.warn(warning));
    }
    Ok(())
}

/// Returns the run's report, unless its own process had recorded its end.
fn record_end(history: &History, run: &RunId) -> Result<Option<Report>> {
    let is_end = |event: &Event| matches!(event.kind, EventKind::Finished { .. });
    let has_ended = history.events(run)?.iter().any(is_end);
    let record =
        history.record(run)?.filter(|it| it.report.outcome == Outcome::Running || !has_ended);
    let Some(mut record) = record else { return Ok(None) };
    record.note_death();
    history.save(&record)?;
    let Report { outcome, step, .. } = record.report.clone();
    let kind = EventKind::Finished { outcome, private_tip: false, optional: false };
    let event = Event { run: Some(run.clone()), step: Some(step), time: SystemTime::now(), kind };
    history.append(run, &event).map(|()| Some(record.report))
}
