//! Finding out which of the tests that a change adds would fail without it.

use super::bench::{Bench, Trust};
use crate::candidate::Captured;
use crate::error::Result;
use crate::gate::Judge;
use crate::git::Author;
use crate::guard::{Edits, Role, Scripts};
use crate::ids::TreeId;
use crate::report::{GateReport, NewTests};
use crate::results::Ended;

/// The `change` has gone from one of the `trees` to the other, and its gates have given these `reports`.
pub(crate) fn try_new_tests(
    judge: &Judge<'_>,
    change: &Captured,
    [before, after]: [&TreeId; 2],
    reports: &[GateReport],
) -> Result<Option<NewTests>> {
    let Some(guard) = &change.guard else { return Ok(None) };
    let repo = &judge.site.repo;
    let base = repo.commit(
        before,
        std::slice::from_ref(&change.base),
        "treegate: the tip",
        Author::Treegate,
    )?;
    let aside = judge.aside();
    let bench = Bench::new((&aside, judge.preparation.events), &change.gating, reports, &base)?;
    let mut all = NewTests::default();
    for witness in &bench.gates {
        let tests =
            reports.iter().find(|it| it.name == witness.name).and_then(|it| it.tests.as_ref());
        let Some(added) = tests.map(|it| &it.added).filter(|it| !it.is_empty()) else { continue };
        // To put the tests back on the way from the new tree to the old is to keep the new ones.
        let edits = Edits::find(
            repo,
            [after, before],
            &Scripts::of(repo, after, witness.gate)?,
            &guard.paths,
        )?;
        let Some(variant) = edits.variants()?.into_iter().next() else { continue };
        let variant = edits.sparing(&variant, &[Role::Tampering])?;
        let observed =
            bench.observe(&[witness], &variant.tree, Trust::AnyRun)?.pop().unwrap_or_default();
        let has =
            |name: &str, ended| observed.results.as_ref().is_some_and(|it| it.has(name, ended));
        // A runner may stop at a test that fails. If no test has, those that did not run could not be built or loaded.
        let may_have_stopped =
            observed.results.as_ref().is_some_and(|it| it.may_stop_early() && it.counts.failed > 0);
        for name in added {
            if has(name, Ended::Passed) {
                all.pass_without_change.push(name.clone());
            } else if has(name, Ended::Failed)
                || !observed.has_passed && !may_have_stopped && !has(name, Ended::Skipped)
            {
                all.fail_without_change.push(name.clone());
            }
        }
    }
    Ok((!all.fail_without_change.is_empty() || !all.pass_without_change.is_empty()).then_some(all))
}
