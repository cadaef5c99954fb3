//! The path of a run. Each value is made from the one before it, or the run stops with a reason.
//!
//! ```text
//! RunSpec → Frozen → Working → Captured → Candidate → Vetted → Passed → Landed
//!                       ↑                     │                  │
//!                       └── feedback ─────────┴──────────────────┘
//! ```

use std::sync::Arc;

use super::contest::Lead;
use super::frozen::Frozen;
use super::recorder::Ending;
use super::submit::Occasion;
use super::working::Working;
use super::{RunSpec, Worker};
use crate::candidate::{Candidate, Captured, Stop, Stopped};
use crate::error::Result;
use crate::event::{Quiet, Stage, stage};
use crate::gate::{self, Judge, Judging, Passed};
use crate::git::RefName;
use crate::history::Work;
use crate::land::Turn;
use crate::queue::{Actions, Trial};
use crate::report::{Land, Report};
use crate::runtime::Runtime;

/// `RunSpec → Frozen`, and on to the report, for a step that has a worker.
pub(crate) fn execute(runtime: &Arc<Runtime>, spec: RunSpec, worker: Worker<'_>) -> Result<Report> {
    let run = Frozen::for_worker(runtime, spec, worker.kind())?;
    run.recorder.finish(attempts(&run, worker))
}

/// `Frozen → Working → Captured`, and back to `Working` with feedback while there are retries.
fn attempts(run: &Arc<Frozen>, mut worker: Worker<'_>) -> Result<Ending, Stop> {
    let mut working = Working::start(run)?;
    loop {
        let worked = worker.run(&mut working);
        let (captured, attempt) = working.capture()?;
        worked?;
        if run.spec.lands_nothing {
            return Ok(Ending::Unchanged);
        }
        if let Some(confirm) = run.spec.confirm.as_ref().filter(|_| captured.is_ok())
            && !confirm(attempt.is_untouched()?)
        {
            return Ok(Ending::Saved);
        }
        let mut attempt = attempt.release_unless_retrying();
        match attempt.fix(captured).and_then(|captured| integrate(run, captured)) {
            Err(stop) => working = attempt.retry(stop)?,
            ending => return ending,
        }
    }
}

/// `Captured → Landed`. The queue decides when to test, on top of which changes, and when to land.
pub(super) fn integrate(run: &Frozen, captured: &Captured) -> Result<Ending, Stop> {
    let ending = loop {
        match run.put_to_hooks(captured).and_then(|it| test_and_land(run, &it)) {
            Err(Stop::NeedsHooks) => {}
            ending => break ending.inspect_err(|it| run.explain_conflict(it, captured)),
        }
    };
    ending.map_err(|stop| run.blame(stop, run.cancel()))
}

fn test_and_land(run: &Frozen, captured: &Captured) -> Result<Ending, Stop> {
    // The runs of a contest are gated side by side, but only one at a time may go on to land.
    let (mut lead, entry) = (None, run.spec.pipeline.as_ref().and_then(|it| it.contest.as_ref()));
    let may_land = run.destination.land != Land::None;
    let test_alone = || {
        run.arrival().take();
        Ok::<_, Stop>(test(run, run.trial_alone(captured, run.cancel())?, Occasion::Alone)?)
    };
    if !may_land || entry.is_some() || captured.needs_review(run.repo())? {
        let passed = test_alone()?;
        let needs_review = !passed.own().vetted().holds().is_empty();
        lead = match entry.filter(|_| !needs_review) {
            Some(entry) => run.await_turn(entry, captured, &passed)?,
            None => run.cancel().check().map(|()| None)?,
        };
        if !may_land || needs_review || entry.is_some() && lead.is_none() {
            lead.into_iter().for_each(Lead::win);
            return Ok(Ending::Held(Box::new(passed)));
        }
    }
    let land = |turn: &Turn<'_>, passed: Passed, is_last_round| {
        run.recorder.gates_ran(passed.own().reports());
        stage(run.events(), Stage::Land, || turn.land(passed, is_last_round, run.events()))
    };
    let test = &|trial| test(run, trial, Occasion::Landing);
    let landed = match run.take_part_in_queue(captured, Actions { test, land: &land }) {
        // The merge has moved the change to where a rule holds it, or the checkout has left its branch.
        Err(Stop::NeedsReview) => return Ok(Ending::Held(Box::new(test_alone()?))),
        landed => landed?,
    };
    lead.into_iter().for_each(Lead::win);
    run.share_build(&landed);
    Ok(Ending::Landed(landed))
}

/// `Captured → Candidate → Vetted → Passed`, for the run's change and those ahead of it.
pub(super) fn test(run: &Frozen, trial: Trial, occasion: Occasion) -> Result<Passed, Stopped> {
    let (is_early, Trial { tip, changes, judged, cancel }) = (occasion == Occasion::Early, trial);
    let (repo, events) = (run.repo(), if is_early { &Quiet } else { run.events() });
    let judging = if changes.len() > 1 { Judging::Changes } else { Judging::Change };
    let candidate = stage(events, Stage::Merge, || Candidate::merge(repo, tip, changes))?;
    let vet = || candidate.vet(repo, run.destination.land, occasion == Occasion::Landing);
    let vetted = stage(events, Stage::Vet, vet)?;
    let judge =
        run.judge(vetted.tip(), events, &cancel).map_err(|it| Stop::from(it).of(run.id()))?;
    let judge = judge.map(|judge| Judge { is_early, judging, ..judge });
    stage(events, Stage::Gate, || gate::pass(vetted, judged, run.id(), judge.as_ref()))
}

/// Enters the path at `Captured`, with work that is in the repository already.
pub(crate) fn land_work(runtime: &Arc<Runtime>, spec: RunSpec, work: Work) -> Result<Report> {
    let run = Frozen::new(runtime, spec)?;
    let land = || {
        run.repo().keep(&RefName::run(run.id()), &work.capture)?;
        runtime.announce_start(run.id());
        let (is_fixed, captured) = (work.is_fixed, run.captured(work, None)??);
        integrate(&run, &if is_fixed { captured } else { run.fix(captured, run.cancel())? })
    };
    run.recorder.finish(land())
}

/// Runs the gates on the checkout's files. There is no change, so nothing is merged or landed.
pub(crate) fn check(runtime: &Arc<Runtime>, spec: RunSpec) -> Result<Report> {
    let run = Frozen::new(runtime, spec.held())?;
    runtime.announce_start(run.id());
    run.recorder.finish(
        run.gate_tip(run.events(), run.cancel()).map_err(Stop::from).and_then(Ending::checked),
    )
}

/// Checks out `workers` worker slots and a gate slot, as a run of its own.
pub(crate) fn warm(runtime: &Arc<Runtime>, mut spec: RunSpec, workers: usize) -> Result<Report> {
    spec.step.no_gates = true;
    let run = Frozen::new(runtime, spec.held())?;
    run.recorder.finish(run.warm(workers).map(|()| Ending::Unchanged).map_err(Stop::from))
}
