//! Running gate plans on one tree. Each plan starts in a slot that has been reset.

use super::Passes;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::git::Repo;
use crate::ids::{CommitId, RunId, TreeId};
use crate::path::RepoPath;
use crate::plan::GatePlan;
use crate::pool::{Lease, Pool, Preparation, Role, SlotState};
use crate::report::{GateReport, GateStatus};
use crate::sandbox::Executor;
use crate::site::Site;

const EARLIER_FAILURE: Option<&str> = Some("an earlier gate failed");

/// All that one run needs in order to run gates.
pub(crate) struct Judge<'a> {
    pub site: &'a Site,
    pub config: &'a Config,
    pub pool: &'a Pool,
    pub executor: &'a dyn Executor,
    pub passes: &'a Passes,
    pub run: &'a RunId,
    pub preparation: Preparation<'a>,
    pub on_lease: Box<dyn Fn(&Lease) + 'a>,
}

/// Makes the commit that a gate's slot is to have as its HEAD.
type MakeCommit<'a> = &'a dyn Fn(&Repo) -> Result<CommitId>;

/// The slot in which one tree is judged. It is leased when the first gate runs.
pub(crate) struct GateSlot<'a> {
    judge: &'a Judge<'a>,
    tree: &'a TreeId,
    commit: MakeCommit<'a>,
    lease: Option<Lease>,
}

impl<'a> Judge<'a> {
    pub fn slot_for(&'a self, tree: &'a TreeId, commit: MakeCommit<'a>) -> GateSlot<'a> {
        GateSlot { judge: self, tree, commit, lease: None }
    }
}

impl<'a> GateSlot<'a> {
    pub fn events(&self) -> &'a dyn Emit {
        self.judge.preparation.events
    }

    /// Runs the plans in turn, up to the first failure that blocks. Gates with `paths` are held
    /// against the `changed` files, if there are any. `events` hears of each gate.
    pub fn run_plans(
        &mut self,
        plans: &[GatePlan],
        changed: Option<&[RepoPath]>,
        events: &dyn Emit,
    ) -> Result<Vec<GateReport>> {
        let (mut combined, mut blocked) = (Combined::default(), false);
        for plan in plans {
            let reports = match blocked {
                true => plan.gates().iter().map(|it| plan.skipped(it, EARLIER_FAILURE)).collect(),
                false => self.run_plan(plan, changed, events)?,
            };
            blocked |= reports.iter().any(GateReport::blocks);
            plan.gates().iter().zip(reports).for_each(|(gate, it)| combined.add(&gate.name, it));
        }
        Ok(combined.0.into_iter().flat_map(|(_, reports)| reports).collect())
    }

    /// Returns one report for each of the plan's gates.
    fn run_plan(
        &mut self,
        plan: &GatePlan,
        changed: Option<&[RepoPath]>,
        events: &dyn Emit,
    ) -> Result<Vec<GateReport>> {
        let (judge, touched) = (self.judge, plan.touched_by(changed)?);
        let key = plan.key(self.tree, &touched);
        if let Some(reports) = judge.passes.get(&key) {
            return Ok(reports);
        }
        let cache = judge.cache_for(plan, &key)?;
        let cached = cache.passes()?;
        // A gate that is skipped or cached writes no files, so it runs if one that runs needs it.
        let wanted = touched.iter().zip(&cached).map(|(touched, pass)| *touched && pass.is_none());
        let runs = plan.with_needed(wanted.collect());

        let (mut reports, mut is_reset) = (Vec::<GateReport>::new(), false);
        for ((gate, runs), cached) in plan.gates().iter().zip(runs).zip(cached) {
            let report = if reports.iter().any(GateReport::blocks) {
                plan.skipped(gate, EARLIER_FAILURE)
            } else if runs {
                let blank = plan.skipped(gate, None);
                match self.lease(!is_reset) {
                    Ok(lease) => {
                        is_reset = true;
                        events.emit(EventKind::GateStarted { name: blank.name.clone() });
                        judge.run_gate(gate, plan, lease, blank)?
                    }
                    Err(error) => failed_setup(error, blank)?,
                }
            } else {
                cached.unwrap_or(plan.skipped(gate, Some("the change touches none of its paths")))
            };
            events.emit(EventKind::GateFinished { gate: report.clone() });
            reports.push(report);
        }
        if !reports.iter().any(GateReport::blocks) {
            cache.store(&reports)?;
            judge.passes.insert(key, reports.clone());
        }
        Ok(reports)
    }

    /// The slot's lease. After a `reset` the slot holds nothing that a gate wrote, except in its
    /// `keep` folders and its cache.
    fn lease(&mut self, reset: bool) -> Result<&mut Lease> {
        let judge = self.judge;
        let lease = match self.lease.take() {
            Some(lease) if !reset => lease,
            held => stage(self.events(), Stage::Lease, || {
                let mut lease = held.map_or_else(|| judge.pool.lease(Role::Gate, judge.run), Ok)?;
                lease.prepare(&(self.commit)(&judge.site.repo)?, &judge.preparation)?;
                lease.enter(SlotState::InUse(judge.run.clone()))?;
                (judge.on_lease)(&lease);
                Ok::<_, Error>(lease)
            })?,
        };
        Ok(self.lease.insert(lease))
    }
}

/// The candidate's own files can break `setup`, and a gate that could not run has failed.
fn failed_setup(error: Error, blank: GateReport) -> Result<GateReport> {
    let Error::SetupFailed { reason, output, .. } = error else { return Err(error) };
    let reason = Some(format!("could not run, because setup {reason}"));
    Ok(GateReport { status: GateStatus::Failed, reason, output, ..blank })
}

/// The reports of several plans, by the name of their gate.
#[derive(Default)]
struct Combined(Vec<(String, Vec<GateReport>)>);

impl Combined {
    /// Of two reports with the same name, it keeps the one that says more: a failure before a pass,
    /// and a pass before a skip.
    fn add(&mut self, gate: &str, report: GateReport) {
        let Some((_, reports)) = self.0.iter_mut().find(|(name, _)| name == gate) else {
            return self.0.push((gate.to_owned(), vec![report]));
        };
        let weight = |it: &GateReport| (it.failed(), it.status != GateStatus::Skipped);
        match reports.iter_mut().find(|other| other.name == report.name) {
            Some(other) if weight(&report) > weight(other) => *other = report,
            Some(_) => {}
            None => reports.push(report),
        }
    }
}
