//! What is going on now, across processes.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Workspace;
use super::tasks::{self, TaskStatus};
use crate::action::inbox;
use crate::error::Result;
use crate::event::{Event, EventKind, Quiet, Stage};
use crate::git::Difference;
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::land::Lane;
use crate::observe::{self, Overlap};
use crate::pool::PoolUsage;
use crate::queue::Queue;
use crate::report::{GateReport, Outcome, Report};
use crate::snapshot::NewFiles;

/// The repository's live runs, those that await a decision, and its pool.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The runs that are alive, oldest first.
    pub runs: Vec<RunStatus>,
    /// The files that several live runs are changing, or a live run and the user.
    pub overlaps: Vec<Overlap>,
    /// The runs that did not land or await a reply, and have not been applied, continued or dropped, newest first.
    pub inbox: Vec<Report>,
    /// The same runs by task, and the tasks that have landed and are not committed.
    pub tasks: Vec<TaskStatus>,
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
    /// While it runs the gates: the runs ahead of it in the queue, whose changes they judge with its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gated_with: Vec<RunId>,
    /// The last line that the gate has printed, or else the worker.
    pub last_line: Option<String>,
}

/// Two that come from one workspace are equal if no run has begun, ended or been recorded in between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    history: (i64, u64),
    alive: BTreeSet<RunId>,
}

impl Workspace {
    /// The runs that are alive in any process, with how far they have come, and the inbox.
    pub fn status(&self) -> Result<Status> {
        let site = &self.runtime.site;
        let mut runs = Vec::new();
        let mut changing = Vec::new();
        let live = self.live_records()?;
        let undecided = inbox(site)?;
        let tasks = tasks::list(site, &live, &undecided)?;
        for (record, mut status) in live {
            // One slot that cannot be read must not hide the other runs.
            if let Ok(Some([base, now])) =
                observe::files_so_far(&self.runtime, &record, NewFiles::Named)
                && let Ok(differences) = site.repo.diff(Some(&base), &now)
            {
                status.report.changes = differences.iter().map(Difference::change).collect();
                changing.push((record, base, differences));
            }
            runs.push(status);
        }
        Ok(Status {
            runs,
            overlaps: observe::overlaps(&changing),
            inbox: undecided.into_iter().map(|record| record.report).collect(),
            tasks,
            pool: self.runtime.pool(&self.runtime.config().unwrap_or_default())?.usage(),
        })
    }

    /// The `runs` of [`status`](Self::status), at a cost that does not grow with the repository. It
    /// looks at no slot, so a run has no `changes` until its worker has ended.
    pub fn live_runs(&self) -> Result<Vec<RunStatus>> {
        Ok(self.live_records()?.into_iter().map(|(_, status)| status).collect())
    }

    /// The `inbox` of [`status`](Self::status).
    pub fn inbox(&self) -> Result<Vec<Report>> {
        Ok(inbox(&self.runtime.site)?.into_iter().map(|record| record.report).collect())
    }

    /// A cheap way to tell whether the inbox and the log need to be read again.
    pub fn revision(&self) -> Result<Revision> {
        let site = &self.runtime.site;
        let alive = site.unfinished_runs().into_iter().filter(|run| site.is_alive(run)).collect();
        Ok(Revision { alive, history: site.history.revision()? })
    }

    fn live_records(&self) -> Result<Vec<(RunRecord, RunStatus)>> {
        let site = &self.runtime.site;
        let queues =
            Lane::all(site).into_iter().map(|lane| Queue { lane: &lane, events: &Quiet }.peek());
        let queues = queues.flatten().collect::<Vec<_>>();
        let mut runs = Vec::new();
        for run in site.unfinished_runs().iter().filter(|run| site.is_alive(run)) {
            let Some(record) = site.history.record(run)? else { continue };
            let events = site.history.events(run)?;
            let mut report = record.report.clone();
            let (stage, gate) = catch_up(&mut report, &events);
            let place = queues.iter().find_map(|queue| Some((queue, queue.position(run)?)));
            let status = RunStatus {
                last_line: observe::last_line(site, run, gate.as_deref(), &events),
                queue_position: place.map(|(_, index)| index + 1),
                gated_with: place.map(|(queue, index)| queue.gated_with(index)).unwrap_or_default(),
                report,
                stage,
                gate,
            };
            runs.push((record, status));
        }
        runs.sort_by_key(|(record, _)| record.report.started);
        Ok(runs)
    }
}

/// Gives the `report` of a live run its verdicts so far. Returns its stage, and the gate that it is running.
fn catch_up(report: &mut Report, events: &[Event]) -> (Stage, Option<String>) {
    let mut stage = Stage::Freeze;
    let mut running = None;
    let mut gates = Vec::<GateReport>::new();
    for event in events {
        match &event.kind {
            EventKind::StageStarted { stage: next } => {
                (stage, running) = (*next, None);
                // The verdicts on an earlier candidate say nothing of this one.
                if matches!(stage, Stage::Work | Stage::Merge) {
                    gates.clear();
                }
            }
            EventKind::GateStarted { name } => (stage, running) = (Stage::Gate, Some(name.clone())),
            EventKind::GateFinished { gate } => {
                gates.retain(|it| it.name != gate.name);
                gates.push(gate.clone());
            }
            _ => {}
        }
    }
    if report.outcome == Outcome::Running {
        report.gates = gates;
    }
    (stage, running)
}
