//! Telling which of the tests that a change adds would fail without it.

use crate::candidate::Captured;
use crate::error::Result;
use crate::gate;
use crate::report::{GateReport, NewTests};
use crate::run::frozen::Frozen;
use crate::run::recorder::Ending;

/// This is only information, so nothing that goes wrong here changes how the run ends.
pub(crate) fn try_new_tests(run: &Frozen, change: &Captured, ending: &Ending) {
    match find(run, change, ending) {
        Ok(tests) => run.recorder.new_tests_tried(tests),
        Err(_) if run.cancel().is_cancelled() => {}
        Err(error) => run
            .events()
            .warn(format!("the new tests could not be tried without the change: {error}")),
    }
}

fn find(run: &Frozen, change: &Captured, ending: &Ending) -> Result<Option<NewTests>> {
    let repo = run.repo();
    let adds_tests = |reports: &[GateReport]| {
        change.guard.is_some()
            && reports.iter().flat_map(|it| &it.tests).any(|it| !it.added.is_empty())
    };
    let (before, after, reports) = match ending {
        Ending::Landed(landed) if adds_tests(&landed.landing().gates) => {
            let landing = landed.landing();
            (
                repo.tree_of(&repo.with_upstream(&landing.before, &change.upstream)?)?,
                repo.tree_of(&landing.after)?,
                &landing.gates[..],
            )
        }
        Ending::Held(passed) if adds_tests(passed.own().reports()) => {
            let vetted = passed.own().vetted();
            (vetted.own_before().clone(), vetted.after().clone(), passed.own().reports())
        }
        _ => return Ok(None),
    };
    let judge = run.slots.judge(&run.tip(run.cancel())?, run.events(), run.cancel())?;
    judge.map_or(Ok(None), |judge| gate::try_new_tests(&judge, change, [&before, &after], reports))
}
