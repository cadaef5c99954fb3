//! Running gate plans on one tree: which gates run, in which order, and by which runner.

use super::affected::{affected, has_lost_package};
use super::cache::cache_for;
use super::judge::{Judge, Runner, Subject};
use super::local::Local;
use super::memory::Memory;
use super::mentions::with_named_variables;
use super::verdicts::note_verdict;
use crate::config::Gate;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind};
use crate::path::RepoPath;
use crate::plan::GatePlan;
use crate::report::{GateReport, GateStatus};

const EARLIER_FAILURE: Option<&str> = Some("an earlier gate failed");

#[cfg(feature = "remote")]
fn remote_runner<'a>(
    judge: &'a Judge<'a>,
    subject: &'a Subject,
    plan: (&'a GatePlan, &'a [bool]),
) -> Option<Box<dyn Runner + 'a>> {
    Some(Box::new(super::remote::Remote::new(judge, judge.cluster?, subject, plan)))
}

#[cfg(not(feature = "remote"))]
fn remote_runner(_: &Judge<'_>, _: &Subject, _: (&GatePlan, &[bool])) -> Option<Box<dyn Runner>> {
    None
}

/// Runs the plans in turn, up to the first failure that blocks unless they keep going. Gates with `paths` are held
/// against the `changed` files, if there are any. `events` hears of each gate.
pub(crate) fn run_plans(
    judge: &Judge<'_>,
    subject: &Subject,
    plans: &[GatePlan],
    changed: Option<&[RepoPath]>,
    events: &dyn Emit,
) -> Result<Vec<GateReport>> {
    let mut combined = Combined::default();
    let mut blocked = false;
    for plan in plans {
        let reports = match blocked && !plan.keep_going {
            true => plan.gates().iter().map(|it| plan.skipped(it, EARLIER_FAILURE)).collect(),
            false => run_plan(judge, subject, plan, changed, events)?,
        };
        blocked |= reports.iter().any(GateReport::blocks);
        plan.gates().iter().zip(reports).for_each(|(gate, it)| combined.add(&gate.name, it));
    }
    Ok(combined.0.into_iter().flat_map(|(_, reports)| reports).collect())
}

/// Returns one report for each of the plan's gates.
fn run_plan(
    judge: &Judge<'_>,
    subject: &Subject,
    plan: &GatePlan,
    changed: Option<&[RepoPath]>,
    events: &dyn Emit,
) -> Result<Vec<GateReport>> {
    let touched = affected(judge, subject, plan, changed)?;
    let repo = &judge.site.repo;
    let tree = repo.tree_of(&subject.candidate)?;
    let base = repo.tree_of(&subject.base)?;
    let plan = &with_named_variables(judge, plan, &tree)?;
    let key = plan.key(&[&tree, &base], &touched);
    if let Some(reports) = (!judge.is_early).then(|| judge.passes.take_early(&key)).flatten() {
        for gate in reports.iter().cloned() {
            if let Some(log) = gate.log.clone() {
                events.emit(EventKind::LogStarted { name: gate.name.clone(), log });
            }
            events.emit(EventKind::GateFinished { gate });
        }
        return Ok(reports);
    } else if let Some(reports) = judge.passes.get(&key) {
        return Ok(reports);
    }
    let cache = cache_for(judge, plan, &key)?;
    let cached = cache.passes()?;
    // A gate that is skipped or cached writes no files, so it runs if one that runs needs it.
    let wanted = touched.iter().zip(&cached).map(|(touched, pass)| *touched && pass.is_none());
    let runs = plan.with_needed(wanted.collect());

    let mut local = Local::new(judge, subject, plan);
    let reports = loop {
        let reports = run_gates(judge, subject, (plan, &runs), &cached, &mut local, events)?;
        match local.finish(&reports)? {
            Some(again) => local = again,
            None => break reports,
        }
    };
    // The key does not cover the files that `send` names, which may change before the end.
    let is_reusable = plan.gates().iter().all(|it| it.send.is_empty());
    if judge.is_early && is_reusable {
        judge.passes.insert_early(key.clone(), reports.clone());
    }
    if !reports.iter().any(GateReport::blocks) {
        cache.store(&reports)?;
        if is_reusable {
            judge.passes.insert(key, reports.clone());
        }
    }
    Ok(reports)
}

/// Runs those of the plan's gates that `runs` picks. The others are skipped, unless they are `cached`.
fn run_gates(
    judge: &Judge<'_>,
    subject: &Subject,
    (plan, runs): (&GatePlan, &[bool]),
    cached: &[Option<GateReport>],
    local: &mut Local<'_>,
    events: &dyn Emit,
) -> Result<Vec<GateReport>> {
    let tree = judge.site.repo.tree_of(&subject.candidate)?;
    let mut remote = remote_runner(judge, subject, (plan, runs));
    let mut reports = Vec::new();
    for (index, (gate, cached)) in plan.gates().iter().zip(cached).enumerate() {
        let report = if let Some(reason) = reason_to_skip(gate, plan, &reports) {
            plan.skipped(gate, Some(reason))
        } else if runs[index] && has_lost_package(&judge.site.repo, gate, &tree)? {
            plan.skipped(gate, Some("its package is gone"))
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
            note_verdict(judge, gate, plan, &tree, &report)?;
            Memory::of(judge, gate, plan)?.note(&tree, &report);
            report
        } else {
            if cached.is_none() {
                Memory::of(judge, gate, plan)?
                    .carry_over(&judge.site.repo.tree_of(&subject.base)?, &tree);
            }
            let untouched = || plan.skipped(gate, Some("the change touches none of its paths"));
            cached.clone().unwrap_or_else(untouched)
        };
        events.emit(EventKind::GateFinished { gate: report.clone() });
        reports.push(report);
    }
    Ok(reports)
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
