//! The path of a run. Each value is made from the one before it, or the run stops with a reason.
//!
//! ```text
//! Request → Frozen → Working → Captured → Candidate → Vetted → Passed → Landed
//!                       ↑                     │                  │
//!                       └── feedback ─────────┴──────────────────┘
//! ```

use std::sync::Arc;

use super::carry::Earlier;
use super::frozen::Frozen;
use super::new_run::NewRun;
use super::recorder::Ending;
use super::trial::{Occasion, gate_tip, test, test_alone};
use super::worker::Driver;
use super::working::Working;
use super::{change, commits, explain, fix, generate, hooks, publish, queueing, review, waiting};
use crate::candidate::{Captured, Stop};
use crate::error::Result;
use crate::event::{Stage, stage};
use crate::gate::Passed;
use crate::git::RefName;
use crate::history::Work;
use crate::land::{NotLanded, Turn};
use crate::queue::Actions;
use crate::report::{Land, Report};
use crate::request::{Kind, Worker};
use crate::runtime::Runtime;

/// `Request → Frozen`, and on to the report, for a worker that treegate starts.
pub(crate) fn execute(runtime: &Arc<Runtime>, mut new: NewRun) -> Result<Report> {
    let earlier = new.earlier.take();
    let run = Frozen::new(runtime, new)?;
    let driver = Driver::of(&run).map_err(Stop::from);
    publish::finish(&run, driver.and_then(|driver| attempts(&run, driver, earlier)))
}

/// `Frozen → Working → Captured`, and back to `Working` with feedback while there are retries.
pub(super) fn attempts(
    run: &Arc<Frozen>,
    mut driver: Driver<'_>,
    earlier: Option<Earlier>,
) -> Result<Ending, Stop> {
    let mut working = Working::start(run, earlier.as_ref())?;
    loop {
        let worked = driver.run(&mut working);
        let (captured, attempt) = working.capture()?;
        if let Some(until) = worked.as_ref().err().and_then(|it| waiting::end_of_limit(run, it)) {
            working = attempt.after_limit(until)?;
            continue;
        }
        worked?;
        if matches!(run.request.worker(), Some(Worker::Lister(_))) {
            return Ok(Ending::Unchanged);
        }
        if captured.is_ok() && !run.caller.overseer.accepts_work(attempt.is_untouched()?) {
            return Ok(Ending::Saved);
        }
        let mut attempt = attempt.release_unless_retrying();
        let judge = || attempt.fix(captured).and_then(|captured| integrate(run, captured));
        working = match unless_user_speaks(run, judge) {
            None => attempt.hear_user()?,
            Some(Err(stop)) => attempt.retry(stop)?,
            Some(Ok(Ending::Held(passed))) => match attempt.answer(&passed)? {
                Some(working) => working,
                None => return Ok(Ending::Held(passed)),
            },
            Some(ending) => return ending,
        };
    }
}

/// It is `None` if a message for the agent has come before the change has landed. The runs of a group are
/// judged all the same, since others wait for their verdicts.
fn unless_user_speaks(
    run: &Frozen,
    judge: impl FnOnce() -> Result<Ending, Stop>,
) -> Option<Result<Ending, Stop>> {
    if run.agent.is_none() || run.request.group.is_some() {
        return Some(judge());
    }
    let (ending, is_recalled) = run.recorder.messages.while_judging(|| {
        run.recorder.presence.look();
        run.cancel().check()?;
        judge()
    });
    (!is_recalled || matches!(ending, Ok(Ending::Landed(_)))).then_some(ending)
}

/// `Captured → Landed`. The commit hooks and the reviewers come before it, and after it the cause of any failure.
pub(super) fn integrate(run: &Frozen, captured: &Captured) -> Result<Ending, Stop> {
    let mut change = on_tip_if_need_be(run, captured)?.unwrap_or_else(|| captured.clone());
    loop {
        let reviewed =
            hooks::put_to_hooks(run, &change).and_then(|it| review::put_to_reviewers(run, it));
        match reviewed.and_then(|it| test_and_land(run, &it)) {
            Err(Stop::NeedsHooks) => {}
            // This repeats only for as long as other changes to the same generated files go on landing.
            Err(stop @ Stop::DoesNotMerge(_)) => match on_tip_if_need_be(run, &change)? {
                Some(moved) => change = moved,
                None => return Err(explain::why(run, stop, &change)),
            },
            Err(stop) => return Err(explain::why(run, stop, &change)),
            Ok(ending) => {
                explain::tell_of_new_packages(run, &change, &ending);
                explain::try_new_tests(run, &change, &ending);
                return Ok(ending);
            }
        }
    }
}

/// The change moves onto the tip if its generated files have to be made again there.
fn on_tip_if_need_be(run: &Frozen, change: &Captured) -> Result<Option<Captured>, Stop> {
    let moved = generate::onto_tip(run, change, (run.events(), run.cancel()));
    let moved = moved.map_err(|stop| explain::why(run, stop, change))?;
    moved.map(|it| fix::record(run, change, it)).transpose()
}

/// The queue decides when to test, on top of which changes, and when to land.
fn test_and_land(run: &Frozen, captured: &Captured) -> Result<Ending, Stop> {
    if let Some(passed) = queueing::held_back(run, captured)? {
        return Ok(Ending::Held(Box::new(passed)));
    }
    let test = |trial| test(run, trial, Occasion::Landing);
    let land = |turn: &Turn<'_>, passed: Passed, is_last_round| {
        run.recorder.gates_ran(passed.own().reports());
        publish::require_open(run).map_err(|error| NotLanded::Error(error.into()))?;
        stage(run.events(), Stage::Land, || turn.land(passed, is_last_round, run.events()))
    };
    match queueing::take_part(run, captured, Actions { test: &test, land: &land }) {
        // The guard holds it, the merge has moved it to where a rule does, or the checkout has left its branch.
        Err(Stop::NeedsReview) => {
            let passed = test_alone(run, captured, Occasion::Alone, run.cancel())?;
            match passed.own().holds() {
                // The target has changed since, and the reason is gone.
                [] => test_and_land(run, captured),
                _ => Ok(Ending::Held(Box::new(passed))),
            }
        }
        Err(stop) => Err(stop),
        Ok(landed) => {
            run.slots.share_build(&landed);
            Ok(Ending::Landed(landed))
        }
    }
}

/// Enters the path at `Captured`, with work that is saved already. A commit of it gets the
/// `message`, unless the request has one.
pub(crate) fn land_work(
    runtime: &Arc<Runtime>,
    new: NewRun,
    work: Work,
    message: Option<String>,
) -> Result<Report> {
    let run = Frozen::new(runtime, new)?;
    let land = || {
        run.repo().keep(&RefName::run(run.id()), &work.capture)?;
        runtime.announce_start(run.id());
        let work = commits::fit(&run, work)?;
        let is_fixed = work.is_fixed;
        let mut captured = change::record(&run, work, message)??;
        if !is_fixed {
            captured = fix::fix(&run, captured, &[], run.cancel())?;
        } else if matches!(run.request.kind, Kind::ApplyPart) {
            captured = fix::complete_part(&run, captured)?;
        }
        integrate(&run, &captured)
    };
    publish::finish(&run, land())
}

/// Runs the gates on the checkout's files. There is no change, so nothing is merged or landed.
pub(crate) fn check(runtime: &Arc<Runtime>, new: NewRun) -> Result<Report> {
    let run = Frozen::new(runtime, landing_nowhere(new))?;
    runtime.announce_start(run.id());
    let reports = gate_tip(&run, run.events(), run.cancel());
    run.recorder.finish(reports.map_err(Stop::from).and_then(Ending::checked))
}

/// Checks out `workers` worker slots and a gate slot, as a run of its own.
pub(crate) fn warm(runtime: &Arc<Runtime>, mut new: NewRun, workers: usize) -> Result<Report> {
    new.request.options.no_gates = true;
    let run = Frozen::new(runtime, landing_nowhere(new))?;
    let warm = || {
        let base = run.base(run.request.options.from.as_deref())?;
        run.slots.warm(&base, workers, run.request.options.sandbox, run.events(), run.cancel())
    };
    run.recorder.finish(warm().map(|()| Ending::Unchanged).map_err(Stop::from))
}

fn landing_nowhere(mut new: NewRun) -> NewRun {
    new.request.options.land = Some(Land::None);
    new.request.options.branch = None;
    new
}
