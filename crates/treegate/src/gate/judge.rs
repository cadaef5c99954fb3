//! Running gate plans on one tree. Each plan starts in a slot that has been reset.

use super::Passes;
use crate::config::Gate;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::ids::{CommitId, RunId};
use crate::path::RepoPath;
use crate::plan::GatePlan;
use crate::pool::{Lease, Pool, Preparation, Role, SlotState};
use crate::report::{GateReport, GateStatus};
use crate::sandbox::Sandbox;
use crate::site::Site;
use crate::snapshot::Placed;

const EARLIER_FAILURE: Option<&str> = Some("an earlier gate failed");

/// All that one run needs in order to run gates.
pub(crate) struct Judge<'a> {
    pub site: &'a Site,
    pub pool: &'a Pool,
    pub sandbox: &'a Sandbox,
    pub passes: &'a Passes,
    /// True while the worker is still at work, and has asked for the verdict.
    pub is_early: bool,
    pub run: &'a RunId,
    pub preparation: Preparation<'a>,
    pub on_lease: Box<dyn Fn(&Lease) + 'a>,
}

/// What gates are shown.
pub(crate) struct Subject {
    /// The files that they judge.
    pub candidate: CommitId,
    /// The commit that the change was merged onto.
    pub base: CommitId,
}

impl Subject {
    /// For a commit with no change on top.
    pub fn unchanged(commit: &CommitId) -> Self {
        Self { candidate: commit.clone(), base: commit.clone() }
    }
}

/// The slot in which one subject is judged. It is leased when the first gate runs.
pub(crate) struct GateSlot<'a> {
    judge: &'a Judge<'a>,
    subject: &'a Subject,
    lease: Option<Lease>,
}

impl<'a> Judge<'a> {
    pub fn slot_for(&'a self, subject: &'a Subject) -> GateSlot<'a> {
        GateSlot { judge: self, subject, lease: None }
    }

    /// Brings the `held` slot, or else a new one, to the candidate. It then holds nothing that a
    /// command wrote, except in its `keep` folders and its cache.
    pub(super) fn reset(
        &self,
        held: Option<Lease>,
        subject: &Subject,
        gates: &[Gate],
    ) -> Result<(Lease, Placed)> {
        stage(self.preparation.events, Stage::Lease, || {
            let (mut lease, placed) = self.pool.ready(
                (Role::Gate, self.run),
                held,
                (&subject.candidate, gates.iter().any(|gate| !gate.writable.is_empty())),
                &self.preparation,
            )?;
            lease.enter(SlotState::InUse(self.run.clone()))?;
            (self.on_lease)(&lease);
            Ok((lease, placed))
        })
    }
}

impl<'a> GateSlot<'a> {
    pub fn events(&self) -> &'a dyn Emit {
        self.judge.preparation.events
    }

    /// Runs the plans in turn, up to the first failure that blocks unless they keep going. Gates with `paths` are held
    /// against the `changed` files, if there are any. `events` hears of each gate.
    pub fn run_plans(
        &mut self,
        plans: &[GatePlan],
        changed: Option<&[RepoPath]>,
        events: &dyn Emit,
    ) -> Result<Vec<GateReport>> {
        let (mut combined, mut blocked) = (Combined::default(), false);
        for plan in plans {
            let reports = match blocked && !plan.keep_going {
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
        let repo = &judge.site.repo;
        let (tree, base) =
            (repo.tree_of(&self.subject.candidate)?, repo.tree_of(&self.subject.base)?);
        let key = plan.key(&[&tree, &base], &touched);
        if let Some(reports) = (!judge.is_early).then(|| judge.passes.take_early(&key)).flatten() {
            for gate in reports.iter().cloned() {
                let started = gate
                    .log
                    .clone()
                    .map(|log| EventKind::LogStarted { name: gate.name.clone(), log });
                started
                    .into_iter()
                    .chain([EventKind::GateFinished { gate }])
                    .for_each(|it| events.emit(it));
            }
            return Ok(reports);
        } else if let Some(reports) = judge.passes.get(&key) {
            return Ok(reports);
        }
        let cache = judge.cache_for(plan, &key)?;
        let cached = cache.passes()?;
        // A gate that is skipped or cached writes no files, so it runs if one that runs needs it.
        let wanted = touched.iter().zip(&cached).map(|(touched, pass)| *touched && pass.is_none());
        let runs = plan.with_needed(wanted.collect());

        let (mut reports, mut is_reset) = (Vec::<GateReport>::new(), false);
        let mut setup_failure: Option<GateReport> = None;
        for ((gate, runs), cached) in plan.gates().iter().zip(runs).zip(cached) {
            let report = if let Some(reason) = reason_to_skip(gate, plan, &reports) {
                plan.skipped(gate, Some(reason))
            } else if let Some(failure) = setup_failure.clone().filter(|_| runs) {
                let GateReport { name, severity, .. } = plan.skipped(gate, None);
                GateReport { name, severity, ..failure }
            } else if runs {
                let (blank, subject) = (plan.skipped(gate, None), self.subject);
                match self.lease(plan, !is_reset) {
                    Ok(lease) => {
                        is_reset = true;
                        events.emit(EventKind::GateStarted { name: blank.name.clone() });
                        let report = judge.run_gate(gate, plan, subject, lease, blank)?;
                        judge.note_verdict(gate, plan, &tree, &report).map(|()| report)?
                    }
                    Err(error) => setup_failure.insert(failed_setup(error, blank)?).clone(),
                }
            } else {
                cached.unwrap_or(plan.skipped(gate, Some("the change touches none of its paths")))
            };
            events.emit(EventKind::GateFinished { gate: report.clone() });
            reports.push(report);
        }
        if judge.is_early {
            judge.passes.insert_early(key.clone(), reports.clone());
        }
        if !reports.iter().any(GateReport::blocks) {
            let layered = self.lease.take_if(|lease| is_reset && lease.is_layered());
            // The base is only a cache, so this changes no verdict.
            let _ = layered.map(|lease| lease.release_after_pass(judge.preparation.extras));
            cache.store(&reports)?;
            judge.passes.insert(key, reports.clone());
        }
        Ok(reports)
    }

    fn lease(&mut self, plan: &GatePlan, reset: bool) -> Result<&mut Lease> {
        let lease = match self.lease.take() {
            Some(lease) if !reset => lease,
            held => self.judge.reset(held, self.subject, plan.gates())?.0,
        };
        Ok(self.lease.insert(lease))
    }
}

/// Why `gate` cannot run after the gates that gave the `earlier` reports, if it cannot.
fn reason_to_skip(gate: &Gate, plan: &GatePlan, earlier: &[GateReport]) -> Option<&'static str> {
    let mut failed = plan.gates().iter().zip(earlier).filter(|(_, report)| report.blocks());
    if !plan.keep_going {
        return failed.next().and(EARLIER_FAILURE);
    }
    let needed = plan.alone(gate);
    let is_needed = |name: &String| needed.gates().iter().any(|it| it.name == *name);
    failed.any(|(other, _)| is_needed(&other.name)).then_some("a gate that it needs failed")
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
