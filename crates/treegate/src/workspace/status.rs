//! What is going on now, across processes.

use serde::Serialize;

use super::Workspace;
use crate::error::Result;
use crate::event::{EventKind, Quiet, Stage};
use crate::land::Lane;
use crate::pool::PoolUsage;
use crate::queue::Queue;
use crate::report::Report;

/// The repository's live runs and its pool.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The runs that are alive, oldest first.
    pub runs: Vec<RunStatus>,
    /// The pool.
    pub pool: PoolUsage,
}

/// How far a live run has come.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunStatus {
    /// Its report so far.
    #[serde(flatten)]
    pub report: Report,
    /// The stage that it is in.
    pub stage: Stage,
    /// The gate that it is running.
    pub gate: Option<String>,
    /// Its place in its target's queue, from 1.
    pub queue_position: Option<usize>,
}

impl Workspace {
    /// The runs that are alive in any process, with their stages and places in the queue.
    pub fn status(&self) -> Result<Status> {
        let site = &self.runtime.site;
        let lanes = Lane::all(site);
        let mut runs = Vec::new();
        for run in site.unfinished_runs().iter().filter(|run| site.is_alive(run)) {
            let Some(record) = site.history.record(run)? else { continue };
            let position = |lane| Queue { lane, events: &Quiet }.position(run);
            let queue_position = lanes.iter().find_map(position).map(|index| index + 1);
            let mut status = RunStatus {
                report: record.report,
                stage: Stage::Freeze,
                gate: None,
                queue_position,
            };
            for event in site.history.events(run)? {
                match event.kind {
                    EventKind::StageStarted { stage } => {
                        (status.stage, status.gate) = (stage, None)
                    }
                    EventKind::GateStarted { name } => {
                        (status.stage, status.gate) = (Stage::Gate, Some(name))
                    }
                    _ => {}
                }
            }
            runs.push(status);
        }
        runs.sort_by_key(|status| status.report.started);
        Ok(Status {
            runs,
            pool: self.runtime.pool(&self.runtime.config().unwrap_or_default())?.usage(),
        })
    }
}
