//! Running gate plans on one tree: which gates run, in which order, and by which runner.

use super::Passes;
use super::local::Local;
use crate::config::Gate;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind};
use crate::git::Repo;
use crate::ids::{CommitId, RunId};
use crate::path::RepoPath;
use crate::plan::GatePlan;
use crate::pool::{Lease, OwnBuild, Pool, Preparation};
use crate::remote::Cluster;
use crate::report::{GateReport, GateStatus};
use crate::sandbox::Sandbox;
use crate::site::Site;

const EARLIER_FAILURE: Option<&str> = Some("an earlier gate failed");

/// All that one run needs in order to run gates.
pub(crate) struct Judge<'a> {
    pub site: &'a Site,
    pub pool: &'a Pool,
    /// Where the remote gates run, if there are any.
    pub cluster: Option<&'a Cluster>,
    pub passes: &'a Passes,
    /// True while the worker is still at work, and has asked for the verdict.
    pub is_early: bool,
    pub judging: Judging,
    pub build: &'a OwnBuild,
    pub run: &'a RunId,
    pub preparation: Preparation<'a>,
    pub on_lease: Box<dyn Fn(&Lease) + 'a>,
}

/// Whose code the gates are given, which decides who may use what they build.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Judging {
    /// The run's change, on the tip.
    Change,
    /// The run's change, on top of others that are ahead of it in the queue.
    Changes,
    /// A tree that is not to land: the tip, or one that is tried to find the cause of a failure.
    Other,
}

/// A place where the gates of one plan run: this machine, or a cluster.
pub(super) trait Runner {
    /// Runs `gate`, with its retries. The gates that it needs have been given to this runner before.
    /// An error is no verdict on the change.
    fn run(&mut self, gate: &Gate, events: &dyn Emit) -> Result<GateReport>;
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

    /// What `TREEGATE_CHANGED` holds.
    pub(super) fn changed_paths(&self, repo: &Repo) -> Result<Vec<u8>> {
        let differences =
            repo.diff(Some(&repo.tree_of(&self.base)?), &repo.tree_of(&self.candidate)?)?;
        Ok(differences
            .iter()
            .flat_map(|it| [it.path.as_bytes(), b"\0"])
            .collect::<Vec<_>>()
            .concat())
    }
}

impl<'a> Judge<'a> {
    /// What confines the commands that run on this machine.
    pub(super) fn sandbox(&self) -> Result<&'a Sandbox> {
        self.preparation.sandbox.ok_or_else(|| Error::refused("no sandbox was chosen"))
    }

    #[cfg(feature = "remote")]
    fn remote_runner(
        &'a self,
        subject: &'a Subject,
        plan: (&'a GatePlan, &'a [bool]),
    ) -> Option<Box<dyn Runner + 'a>> {
        Some(Box::new(super::remote::Remote::new(self, self.cluster?, subject, plan)))
    }

    #[cfg(not(feature = "remote"))]
    fn remote_runner(&self, _: &Subject, _: (&GatePlan, &[bool])) -> Option<Box<dyn Runner>> {
        None
    }

    /// Runs the plans in turn, up to the first failure that blocks unless they keep going. Gates with `paths` are held
    /// against the `changed` files, if there are any. `events` hears of each gate.
    pub fn run_plans(
        &self,
        subject: &Subject,
        plans: &[GatePlan],
        changed: Option<&[RepoPath]>,
        events: &dyn Emit,
    ) -> Result<Vec<GateReport>> {
        let (mut combined, mut blocked) = (Combined::default(), false);
        for plan in plans {
            let reports = match blocked && !plan.keep_going {
                true => plan.gates().iter().map(|it| plan.skipped(it, EARLIER_FAILURE)).collect(),
                false => self.run_plan(subject, plan, changed, events)?,
            };
            blocked |= reports.iter().any(GateReport::blocks);
            plan.gates().iter().zip(reports).for_each(|(gate, it)| combined.add(&gate.name, it));
        }
        Ok(combined.0.into_iter().flat_map(|(_, reports)| reports).collect())
    }

    /// Returns one report for each of the plan's gates.
    fn run_plan(
        &self,
        subject: &Subject,
        plan: &GatePlan,
        changed: Option<&[RepoPath]>,
        events: &dyn Emit,
    ) -> Result<Vec<GateReport>> {
        let touched = plan.touched_by(changed)?;
        let repo = &self.site.repo;
        let (tree, base) = (repo.tree_of(&subject.candidate)?, repo.tree_of(&subject.base)?);
        let plan = &self.with_named_variables(plan, &tree)?;
        let key = plan.key(&[&tree, &base], &touched);
        if let Some(reports) = (!self.is_early).then(|| self.passes.take_early(&key)).flatten() {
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
        } else if let Some(reports) = self.passes.get(&key) {
            return Ok(reports);
        }
        let cache = self.cache_for(plan, &key)?;
        let cached = cache.passes()?;
        // A gate that is skipped or cached writes no files, so it runs if one that runs needs it.
        let wanted = touched.iter().zip(&cached).map(|(touched, pass)| *touched && pass.is_none());
        let runs = plan.with_needed(wanted.collect());

        let mut local = Local::new(self, subject, plan);
        let reports = loop {
            let reports = self.run_gates(subject, (plan, &runs), &cached, &mut local, events)?;
            match local.finish(&reports)? {
                Some(again) => local = again,
                None => break reports,
            }
        };
        // The key does not cover the files that `send` names, which may change before the end.
        let is_reusable = plan.gates().iter().all(|it| it.send.is_empty());
        if self.is_early && is_reusable {
            self.passes.insert_early(key.clone(), reports.clone());
        }
        if !reports.iter().any(GateReport::blocks) {
            cache.store(&reports)?;
            if is_reusable {
                self.passes.insert(key, reports.clone());
            }
        }
        Ok(reports)
    }

    /// Runs those of the plan's gates that `runs` picks. The others are skipped, unless they are `cached`.
    fn run_gates(
        &self,
        subject: &Subject,
        (plan, runs): (&GatePlan, &[bool]),
        cached: &[Option<GateReport>],
        local: &mut Local<'_>,
        events: &dyn Emit,
    ) -> Result<Vec<GateReport>> {
        let tree = self.site.repo.tree_of(&subject.candidate)?;
        let mut remote = self.remote_runner(subject, (plan, runs));
        let mut reports = Vec::new();
        for (index, (gate, cached)) in plan.gates().iter().zip(cached).enumerate() {
            let report = if let Some(reason) = reason_to_skip(gate, plan, &reports) {
                plan.skipped(gate, Some(reason))
            } else if runs[index] {
                if gate.remote && !plan.needs_slot_after(index, runs) {
                    local.step_aside(&reports)?;
                }
                let runner: &mut dyn Runner = match &mut remote {
                    _ if !gate.remote => local,
                    Some(remote) => &mut **remote,
                    None => return Err(Error::refused("no cluster was chosen")),
                };
                let report = runner.run(gate, events)?;
                self.note_verdict(gate, plan, &tree, &report).map(|()| report)?
            } else {
                let untouched = || plan.skipped(gate, Some("the change touches none of its paths"));
                cached.clone().unwrap_or_else(untouched)
            };
            events.emit(EventKind::GateFinished { gate: report.clone() });
            reports.push(report);
        }
        Ok(reports)
    }
}

/// Why `gate` cannot run after the gates that gave the `earlier` reports, if it cannot.
fn reason_to_skip(gate: &Gate, plan: &GatePlan, earlier: &[GateReport]) -> Option<&'static str> {
    let mut failed = plan.gates().iter().zip(earlier).filter(|(_, report)| report.blocks());
    let reason =
        if plan.keep_going { Some("a gate that it needs failed") } else { EARLIER_FAILURE };
    reason.filter(|_| failed.any(|(other, _)| plan.is_stopped_by(gate, other)))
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
