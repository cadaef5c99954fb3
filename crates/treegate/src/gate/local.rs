//! The runner for gates on this machine. Each plan starts in a slot that has been reset.

use std::time::Duration;

use super::judge::Runner;
use super::{Judge, Subject};
use crate::config::Gate;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::fs::Lock;
use crate::plan::GatePlan;
use crate::pool::{Lease, Role, SlotState};
use crate::report::{GateReport, GateStatus};
use crate::snapshot::Placed;

/// Runs the local gates of one plan.
pub(super) struct Local<'a> {
    judge: &'a Judge<'a>,
    subject: &'a Subject,
    plan: &'a GatePlan,
    /// It is leased when the first gate runs, unless an earlier plan has left one.
    lease: &'a mut Option<Lease>,
    is_reset: bool,
    core: Option<Lock>,
    setup_failure: Option<GateReport>,
}

impl Judge<'_> {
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

    /// With a cluster, the queue's depth no longer spares this machine. So there is a lock for each
    /// of its cores, and a run holds one while it has local gates to run.
    fn take_core(&self) -> Result<Lock> {
        let cores = std::thread::available_parallelism().map_or(2, usize::from).max(2);
        let take = |number| Lock::try_acquire(&self.site.lock_path(&format!("core-{number}")));
        loop {
            self.preparation.cancel.check()?;
            match (0..cores).map(take).find_map(Result::transpose) {
                Some(core) => return core,
                None => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }
}

impl<'a> Local<'a> {
    pub fn new(
        judge: &'a Judge<'a>,
        subject: &'a Subject,
        plan: &'a GatePlan,
        lease: &'a mut Option<Lease>,
    ) -> Self {
        Self { judge, subject, plan, lease, is_reset: false, core: None, setup_failure: None }
    }

    /// For when all of its gates so far have passed. What they have built may then serve later ones.
    pub fn keep_builds(&mut self) {
        let layered = self.lease.take_if(|lease| self.is_reset && lease.is_layered());
        // The base is only a cache, so this changes no verdict.
        let _ = layered.map(|lease| lease.release_after_pass(self.judge.preparation.extras));
    }

    /// Gives up the slot and the core, for others to use while a cluster is at work.
    pub fn step_aside(&mut self) {
        (*self.lease, self.is_reset, self.core) = (None, false, None);
    }

    fn lease(&mut self) -> Result<&mut Lease> {
        if self.judge.cluster.is_some() && self.core.is_none() {
            self.core = Some(self.judge.take_core()?);
        }
        let lease = match self.lease.take() {
            Some(lease) if self.is_reset => lease,
            held => self.judge.reset(held, self.subject, self.plan.gates())?.0,
        };
        self.is_reset = true;
        Ok(self.lease.insert(lease))
    }
}

impl Runner for Local<'_> {
    fn run(&mut self, gate: &Gate, events: &dyn Emit) -> Result<GateReport> {
        let Self { judge, subject, plan, .. } = *self;
        let blank = plan.blank(gate, judge.sandbox()?.name());
        if let Some(failure) = self.setup_failure.clone() {
            return Ok(GateReport { name: blank.name, severity: blank.severity, ..failure });
        }
        match self.lease() {
            Ok(lease) => {
                events.emit(EventKind::GateStarted { name: blank.name.clone() });
                judge.run_gate(gate, plan, subject, lease, blank)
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
