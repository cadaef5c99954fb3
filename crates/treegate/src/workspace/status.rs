//! What is going on now, across processes.

use serde::Serialize;

use super::Workspace;
use crate::error::Result;
use crate::event::{EventKind, Quiet, Stage};
use crate::git::Difference;
use crate::land::Lane;
use crate::live::{self, Overlap};
use crate::pool::PoolUsage;
use crate::queue::Queue;
use crate::report::Report;
use crate::run::inbox;
use crate::snapshot::NewFiles;

/// The repository's live runs, those that await a decision, and its pool.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The runs that are alive, oldest first.
    pub runs: Vec<RunStatus>,
    /// The files that several live runs are changing, or a live run and the user.
    pub overlaps: Vec<Overlap>,
    /// The runs that did not land and have not been applied, continued or dropped, newest first.
    pub inbox: Vec<Report>,
    /// The pool.
    pub pool: PoolUsage,
}

/// How far a live run has come.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunStatus {
    /// Its report so far, with the files that it has changed until now.
    #[serde(flatten)]
    pub report: Report,
    /// The stage that it is in.
    pub stage: Stage,
    /// The gate that it is running.
    pub gate: Option<String>,
    /// Its place in its target's queue, from 1.
    pub queue_position: Option<usize>,
    /// The last line that the gate has printed, or else the worker.
    pub last_line: Option<String>,
}

impl Workspace {
    /// The runs that are alive in any process, with how far they have come, and the inbox.
    pub fn status(&self) -> Result<Status> {
        let site = &self.runtime.site;
        let (lanes, mut records) = (Lane::all(site), Vec::new());
        for run in site.unfinished_runs().iter().filter(|run| site.is_alive(run)) {
            records.extend(site.history.record(run)?);
        }
        records.sort_by_key(|record| record.report.started);
        let (mut runs, mut changing) = (Vec::new(), Vec::new());
        for record in records {
            let run = &record.report.run;
            let position = |lane| Queue { lane, events: &Quiet }.position(run);
            let queue_position = lanes.iter().find_map(position).map(|index| index + 1);
            let (events, mut stage, mut gate) = (site.history.events(run)?, Stage::Freeze, None);
            for event in &events {
                match &event.kind {
                    EventKind::StageStarted { stage: next } => (stage, gate) = (*next, None),
                    EventKind::GateStarted { name } => {
                        (stage, gate) = (Stage::Gate, Some(name.clone()))
                    }
                    _ => {}
                }
            }
            let last_line = live::last_line(site, run, gate.as_deref(), &events);
            let mut report = record.report.clone();
            // One slot that cannot be read must not hide the other runs.
            if let Ok(Some([base, now])) =
                live::files_so_far(&self.runtime, &record, NewFiles::Named)
                && let Ok(differences) = site.repo.diff(Some(&base), &now)
            {
                report.changes = differences.iter().map(Difference::change).collect();
                changing.push((record, base, differences));
            }
            runs.push(RunStatus { report, stage, gate, queue_position, last_line });
        }
        Ok(Status {
            runs,
            overlaps: live::overlaps(&changing),
            inbox: inbox(site)?.into_iter().map(|record| record.report).collect(),
            pool: self.runtime.pool(&self.runtime.config().unwrap_or_default())?.usage(),
        })
    }
}
