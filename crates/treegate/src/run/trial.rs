//! `Captured → Candidate → Vetted → Passed`: merging, vetting and gating, in the queue or outside it.

use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::{Candidate, Captured, Stop, Stopped};
use crate::error::Result;
use crate::event::{Emit, Quiet, Stage, stage};
use crate::gate::{self, Judge, Judging, Passed, Subject, WantedFor};
use crate::queue::Trial;
use crate::report::GateReport;

/// Why the gates run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// The change is in the queue, and lands if it passes.
    Landing,
    /// The work is captured, and the verdict is all that is wanted.
    Alone,
    /// The worker has asked while it works, and nobody else hears of it.
    Early,
}

/// For the run's change and those ahead of it.
pub(super) fn test(run: &Frozen, trial: Trial, occasion: Occasion) -> Result<Passed, Stopped> {
    let Trial { tip, changes, judged, cancel } = trial;
    let repo = run.destination.repo();
    let is_early = occasion == Occasion::Early;
    let events = if is_early { &Quiet } else { run.events() };
    let judging = if changes.len() > 1 { Judging::Changes } else { Judging::Change };

    let purpose =
        if occasion == Occasion::Landing { WantedFor::Landing } else { WantedFor::Verdict };

    let candidate = stage(events, Stage::Merge, || Candidate::merge(repo, tip, changes))?;
    let vet = || candidate.vet(repo, run.destination.land, occasion == Occasion::Landing);
    let vetted = stage(events, Stage::Vet, vet)?;
    let judge =
        run.slots.judge(vetted.tip(), events, &cancel).map_err(|it| Stop::from(it).of(run.id()))?;
    let judge = judge.map(|judge| Judge { is_early, judging, ..judge });
    stage(events, Stage::Gate, || gate::pass(vetted, judged, (run.id(), purpose), judge.as_ref()))
}

/// For the run's change alone on the tip.
pub(super) fn test_alone(
    run: &Frozen,
    change: &Captured,
    occasion: Occasion,
    cancel: &CancelToken,
) -> Result<Passed, Stop> {
    Ok(test(run, run.destination.trial_alone(change, run.events(), cancel)?, occasion)?)
}

/// Runs every gate on the tip as it is.
pub(super) fn gate_tip(
    run: &Frozen,
    events: &dyn Emit,
    cancel: &CancelToken,
) -> Result<Vec<GateReport>> {
    let to = &run.destination;
    let tip = stage(events, Stage::Base, || {
        to.lane.lock_unless(cancel, events)?.tip_to_judge(&to.target, &[])
    })?;
    let Some(judge) = run.slots.judge(&tip, events, cancel)? else { return Ok(Vec::new()) };
    let judge = Judge { judging: Judging::Other, ..judge };
    let subject = Subject { base: tip.head.commit.clone(), candidate: tip.commit(run.repo())? };
    run.repo().take_in(&subject.candidate)?;
    stage(events, Stage::Gate, || {
        gate::run_plans(&judge, &subject, run.gating.plans(), None, events)
    })
}
