//! `Captured → Captured`: the gates that are agents read the change, once the others have passed on it.
//!
//! That is before the queue, so a review is not repeated when the tip moves.

mod answer;
mod hearing;
mod question;

use super::frozen::Frozen;
use super::settle::Reviewer;
use super::trial::{Occasion, test_alone};
use super::waiting;
use crate::candidate::{Captured, Stop, VettedChange};
use crate::error::Result;
use crate::event::{EventKind, Stage, stage};
use crate::ids::key_of;
use crate::plan;
use crate::report::{GateReport, GateStatus};
use question::Question;

pub(super) fn put_to_reviewers(run: &Frozen, change: Captured) -> Result<Captured, Stop> {
    if run.reviewers.is_empty() {
        return Ok(change);
    }
    // Nobody is to wait for a reviewer.
    run.arrival().take();
    let passed = test_alone(run, &change, Occasion::Alone, run.cancel())?;
    let vetted = passed.own().vetted();
    let others = passed.own().reports();
    run.recorder.gates_ran(others);
    let mut reviews = Vec::<GateReport>::new();
    for reviewer in &run.reviewers {
        let gate = &reviewer.gate;
        let report = if reviews.iter().any(GateReport::blocks) && !run.request.options.keep_going {
            plan::skipped(gate, Some("an earlier gate failed"))
        } else if !gate.is_touched_by(vetted.paths())? {
            plan::skipped(gate, Some("the change touches none of its paths"))
        } else {
            stage(run.events(), Stage::Gate, || verdict(run, reviewer, vetted))?
        };
        run.events().emit(EventKind::GateFinished { gate: report.clone() });
        reviews.push(report);
    }
    match reviews.iter().any(GateReport::blocks) {
        true => Err(Stop::gate_failed([others, &reviews].concat(), None)),
        false => Ok(Captured { reviews, ..change }),
    }
}

/// A reviewer is asked only once about one task and diff, so nobody gets a second chance by changing nothing.
fn verdict(run: &Frozen, reviewer: &Reviewer, change: &VettedChange) -> Result<GateReport> {
    let question = Question::about(run, &reviewer.gate, change)?;
    let key = format!(
        "review-{}",
        key_of(&(&reviewer.gate, &reviewer.agent.name, &question.task, &question.diff))
    );
    let history = &run.runtime.site.history;
    if let Some(report) = history.pass(&key)? {
        let status = if report.failed() { report.status } else { GateStatus::Cached };
        return Ok(GateReport { status, duration_ms: 0, ..report });
    }
    let (report, has_verdict) = loop {
        let heard = hearing::hear(run, reviewer, change, &question);
        match heard.as_ref().err().and_then(|it| waiting::end_of_limit(run, it)) {
            Some(until) => waiting::for_limit(run, until)?,
            None => break heard?,
        }
    };
    if has_verdict {
        history.add_pass(&key, &report)?;
    }
    Ok(report)
}
