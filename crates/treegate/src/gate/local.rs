//! The runner for gates on this machine. Each plan gets a slot of its own.

use std::time::Duration;

use super::command::run_gate;
use super::judge::Runner;
use super::{Judge, Judging, Subject};
use crate::config::Gate;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::fs::Lock;
use crate::path::RepoPath;
use crate::plan::GatePlan;
use crate::pool::{
    Judged, Lease, Preparation, Role, Services, SlotState, Start, missed_output, release_with_build,
};
use crate::report::{GateReport, GateStatus};
use crate::snapshot::Placed;
use crate::warm::Outside;

/// Runs the local gates of one plan.
pub(super) struct Local<'a> {
    judge: &'a Judge<'a>,
    subject: &'a Subject,
    plan: &'a GatePlan,
    /// Those of each gate that a later one needs, by its name. They end before the slot is given back.
    services: Vec<(String, Services)>,
    /// It is leased when the first gate runs.
    lease: Option<Lease>,
    outside: Option<Outside>,
    /// False if another tree's gates may have had a say in the verdicts.
    stands: bool,
    /// What a gate may have failed for want of, because of the build cache.
    missed: Option<RepoPath>,
    /// What a gate of the try before this one may have missed. This try has no build cache then.
    missed_before: Option<RepoPath>,
    core: Option<Lock>,
    setup_failure: Option<GateReport>,
}

/// A slot with the candidate, its dependencies and a build cache, and with nothing else that a
/// command has written.
pub(super) fn ready_slot(
    judge: &Judge<'_>,
    subject: &Subject,
    start: Start<'_>,
) -> Result<(Lease, Placed)> {
    let own = match judge.judging {
        Judging::Other => judge.build.for_tip(),
        _ => judge.build.for_change(&judge.site.repo.tree_of(&subject.candidate)?),
    };
    stage(judge.preparation.events, Stage::Lease, || {
        let start = Start { own, ..start };
        let (mut lease, placed) = judge.pool.ready(
            (Role::Gate, judge.run),
            &subject.candidate,
            &start,
            &judge.preparation,
        )?;
        lease.enter(SlotState::InUse(judge.run.clone()))?;
        (judge.on_lease)(&lease);
        Ok((lease, placed))
    })
}

/// With a cluster, the queue's depth no longer spares this machine. So there is a lock for each
/// of its cores, and a run holds one while it has local gates to run.
fn take_core(judge: &Judge<'_>) -> Result<Lock> {
    let cores = std::thread::available_parallelism().map_or(2, usize::from).max(2);
    let take = |number| Lock::try_acquire(&judge.site.lock_path(&format!("core-{number}")));
    loop {
        judge.preparation.cancel.check()?;
        match (0..cores).map(take).find_map(Result::transpose) {
            Some(core) => return core,
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

impl<'a> Local<'a> {
    pub fn new(judge: &'a Judge<'a>, subject: &'a Subject, plan: &'a GatePlan) -> Self {
        Self {
            judge,
            subject,
            plan,
            services: Vec::new(),
            lease: None,
            outside: None,
            stands: true,
            missed: None,
            missed_before: None,
            core: None,
            setup_failure: None,
        }
    }

    /// Ends a plan that has given these `reports`. If they are void, it returns the runner for another try.
    pub fn finish(mut self, reports: &[GateReport]) -> Result<Option<Self>> {
        self.step_aside(reports)?;
        if !self.stands {
            let missed_before = self.missed.or(self.missed_before);
            return Ok(Some(Self {
                missed_before,
                ..Self::new(self.judge, self.subject, self.plan)
            }));
        }
        if let Some(path) = self.missed_before.filter(|_| !reports.iter().any(GateReport::failed)) {
            let Preparation { extras, events, .. } = self.judge.preparation;
            let keep = [&extras.settings.keep[..], &[format!("./{path}")]].concat();
            events.warn(format!(
                "the gates passed only without their build cache, which expects {path} to be there. That is \
                 dropped after each run. For warm builds, set `keep = {keep:?}` under [worktrees]"
            ));
        }
        Ok(None)
    }

    /// Gives up the slot and the core, as when the rest is up to a cluster. What the gates that gave
    /// these `reports` have built is kept.
    pub fn step_aside(&mut self, reports: &[GateReport]) -> Result<()> {
        self.services.clear();
        let has_passed = !reports.iter().any(GateReport::blocks);
        // What such a gate was building is half-written.
        let was_cut_short = reports.iter().any(|it| it.status == GateStatus::TimedOut);
        if let Some(outside) = self.outside.take() {
            let written = self.lease.as_ref().map(Lease::written).unwrap_or_default();
            self.stands &= outside.leave(has_passed && !was_cut_short, &written)?;
        }
        if let Some(lease) = self.lease.take().filter(|_| self.stands && !was_cut_short)
            && let Err(error) = self.keep_build(lease, has_passed)
        {
            // It is only a cache, so this changes no verdict.
            tracing::debug!("the build cache is not kept: {error}");
        }
        self.core = None;
        Ok(())
    }

    fn keep_build(&self, lease: Lease, has_passed: bool) -> Result<()> {
        let Judge { pool, build, judging, run, preparation, is_early, .. } = self.judge;
        let tree = self.judge.site.repo.tree_of(&self.subject.candidate)?;
        let is_tip = *judging == Judging::Other && tree == preparation.own.tree;
        let has_others = *judging != Judging::Change && !is_tip;
        let awaited_by =
            (has_passed && !is_early && (is_tip || *judging != Judging::Other)).then_some(*run);
        let judged = Judged { tree, has_passed, has_others };
        let Some(kept) = release_with_build(lease, judged, awaited_by, preparation)? else {
            return Ok(());
        };
        match judging {
            _ if pool.is_cold() => {}
            Judging::Change | Judging::Changes => build.keep(kept),
            Judging::Other if is_tip && has_passed => pool.share(run, kept),
            // A retry is better off with this than with what it has replaced, which is gone.
            Judging::Other if is_tip && kept.is_in_plain_slot() => build.keep(kept),
            Judging::Other => {}
        }
        Ok(())
    }

    fn lease(&mut self) -> Result<&mut Lease> {
        let Self { judge, subject, plan, .. } = *self;
        if judge.cluster.is_some() && self.core.is_none() {
            self.core = Some(take_core(judge)?);
        }
        let lease = match self.lease.take() {
            Some(lease) => lease,
            None => {
                let folders =
                    plan.gates().iter().filter(|it| !it.remote).flat_map(|it| &it.writable);
                let tree = judge.site.repo.tree_of(&subject.candidate)?;
                self.outside = judge.pool.enter_outside(folders, &tree, &judge.preparation)?;
                let has_no_cache = self.missed_before.is_some();
                let start = Start { own: None, outside: self.outside.as_ref(), has_no_cache };
                ready_slot(judge, subject, start)?.0
            }
        };
        Ok(self.lease.insert(lease))
    }
}

impl Runner for Local<'_> {
    fn run(&mut self, gate: &Gate, events: &dyn Emit) -> Result<GateReport> {
        let Self { judge, subject, plan, .. } = *self;
        let blank = plan.blank(gate, &judge.sandbox()?.name());
        if let Some(failure) = self.setup_failure.clone() {
            return Ok(GateReport { name: blank.name, severity: blank.severity, ..failure });
        }
        let mut services = Services::default();
        for (_, earlier) in self.services.iter().filter(|(name, _)| gate.needs.contains(name)) {
            services.add(earlier);
        }
        match self.lease() {
            Ok(lease) => {
                events.emit(EventKind::GateStarted { name: blank.name.clone() });
                let report = run_gate(judge, (gate, plan), subject, (lease, &mut services), blank)?;
                if report.status == GateStatus::Failed
                    && report.blocks()
                    && let Some(path) = missed_output(lease, &report.output)
                {
                    self.missed = Some(path);
                    self.stands = false;
                }
                if plan.gates().iter().any(|it| it.needs.contains(&gate.name)) {
                    services.end_unused();
                    self.services.push((gate.name.clone(), services));
                }
                Ok(report)
            }
            Err(error) => Ok(self.setup_failure.insert(failed_setup(error, blank)?).clone()),
        }
    }
}

/// The candidate's own files can break `setup`, and a gate that could not run has failed.
fn failed_setup(error: Error, blank: GateReport) -> Result<GateReport> {
    let Error::SetupFailed { reason, output, .. } = error else { return Err(error) };
    let reason = Some(format!("could not run, because setup {reason}"));
    Ok(GateReport { status: GateStatus::Failed, reason, output, ..blank })
}
