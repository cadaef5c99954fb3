//! The runner for remote gates. A gate, with those that `needs` joins to it, is one action.
//!
//! The action's command is a shell script (`script`), since a cluster knows nothing of several
//! commands, retries, or files that must not change.

mod altered;
mod inputs;
mod lessons;
mod report;
mod results;
mod script;

use std::collections::HashMap;

use lessons::Lessons;
use report::Reporter;
use results::Results;

use super::judge::Runner;
use super::{Judge, Subject};
use crate::config::Gate;
use crate::error::Result;
use crate::event::{Emit, EventKind};
use crate::ids::RunId;
use crate::plan::GatePlan;
use crate::pool::Preparation;
use crate::remote::{Cluster, Executed, Finished, Session};
use crate::report::{GateReport, GateStatus};
use crate::site::Site;

/// Runs the remote gates of one plan.
pub(super) struct Remote<'a> {
    site: &'a Site,
    run: &'a RunId,
    preparation: &'a Preparation<'a>,
    cluster: &'a Cluster,
    subject: &'a Subject,
    plan: &'a GatePlan,
    /// For each gate of the plan, whether it is to run.
    runs: &'a [bool],
    /// True if the cluster's cache must not be asked.
    is_cold: bool,
    /// The verdicts of the gates that have run with an earlier one, by name.
    ready: HashMap<String, GateReport>,
}

impl<'a> Remote<'a> {
    const NAME: &'static str = crate::config::REMOTE;

    pub fn new(
        judge: &'a Judge<'a>,
        cluster: &'a Cluster,
        subject: &'a Subject,
        (plan, runs): (&'a GatePlan, &'a [bool]),
    ) -> Self {
        let Judge { site, run, preparation, .. } = judge;
        let is_cold = judge.pool.is_cold();
        Self {
            site,
            run,
            preparation,
            cluster,
            subject,
            plan,
            runs,
            is_cold,
            ready: HashMap::new(),
        }
    }

    fn run_action(
        &self,
        gates: &[&Gate],
        session: &Session<'_>,
    ) -> Result<Vec<(String, GateReport)>> {
        let mut lessons = Lessons::of(self.site, self.cluster, self.setup().as_ref(), gates);
        let (mut action, mut inputs) = self.action(gates, &lessons, session)?;
        loop {
            let prepared = session.prepare(&action);
            let read = |finished: Finished| Results::read(&finished, &inputs, session);
            let report =
                |results| Reporter { remote: self, session, inputs: &inputs, results }.reports();
            // Some clusters remember failures too, and none knows that a gate must leave the files alone.
            let remembered = session.remembered(&prepared)?.and_then(|it| read(it).ok());
            if let Some(results) = remembered.filter(|it| it.are_clean(&inputs)) {
                let cached = |(name, it)| {
                    (name, GateReport { status: GateStatus::Cached, duration_ms: 0, ..it })
                };
                return Ok(report(&results)?.into_iter().map(cached).collect());
            }
            match session.execute(&prepared)? {
                Executed::TimeoutRefused => action.omits_timeout = true,
                Executed::Finished(it) if !lessons.uses_git && Results::have_missed_git(&it) => {
                    lessons.learn_of_git();
                    (action, inputs) = self.action(gates, &lessons, session)?;
                }
                Executed::Finished(it) => return report(&read(it)?),
            }
        }
    }
}

impl Runner for Remote<'_> {
    fn run(&mut self, gate: &Gate, events: &dyn Emit) -> Result<GateReport> {
        events.emit(EventKind::GateStarted { name: self.plan.skipped(gate, None).name });
        if !self.ready.contains_key(&gate.name) {
            let gates = self.plan.joined_to(gate, self.runs);
            let Preparation { cancel, .. } = self.preparation;
            let tell = |line: &str| events.emit(EventKind::Output { line: line.into() });
            let work = |session: &Session<'_>| self.run_action(&gates, session);
            let reports = self.cluster.session((self.site, self.run), cancel, &tell, work);
            // A gate that was called off has no verdict, and what went wrong then is of no interest.
            self.ready.extend(cancel.check().and(reports)?);
        }
        let missing = || self.cluster.error(&format!("sent no result for gate `{}`", gate.name));
        self.ready.remove(&gate.name).ok_or_else(missing)
    }
}
