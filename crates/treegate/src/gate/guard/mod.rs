//! The guard: a change that has passed its gates is held if it owes that to its own edits to the
//! tests, or if the same tests did not run.
//!
//! It compares what the gates do on three trees: the one before the change, the one after it, and the
//! one that has its code with the tests as they were. A run is spared wherever `memory` knows the tree.
//! But no change is held on what is only remembered, since the machine may have changed.

mod batch;
mod bench;
mod inquiry;
mod new_tests;
mod reasons;

use bench::Bench;
use inquiry::Inquiry;
pub(crate) use new_tests::try_new_tests;

use super::Judge;
use super::affected::has_lost_package;
use crate::candidate::{Captured, Hold, VettedChange};
use crate::error::Result;
use crate::guard::OTHER_TESTS;
use crate::ids::CommitId;
use crate::report::GateReport;

/// A change whose gates have passed.
pub(super) struct Entrant<'a> {
    pub change: &'a VettedChange,
    /// The guard fills in which tests are added and gone.
    pub reports: &'a mut [GateReport],
    pub holds: &'a mut Vec<Hold>,
}

/// The changes are in their order, on top of the commit `base`. Their gates have run on all of them together.
pub(super) fn guard(judge: &Judge<'_>, base: &CommitId, entrants: Vec<Entrant<'_>>) -> Result<()> {
    let aside = judge.aside();
    let mut inquiries = Vec::new();
    for Entrant { change, reports, .. } in &entrants {
        let gating = &change.captured().gating;
        let bench = Bench::new((&aside, judge.preparation.events), gating, reports, base)?;
        inquiries.push(Inquiry::new(bench, change)?);
    }
    let spans = batch::spans_without_loss(&inquiries)?;
    for (index, (inquiry, entrant)) in inquiries.iter().zip(entrants).enumerate() {
        entrant.holds.extend(removed_packages(judge, entrant.change)?);
        let span = match &spans {
            Some(spans) => spans[index].clone(),
            None => {
                entrant.holds.extend(inquiry.holds()?);
                Some([inquiry.before().clone(), inquiry.after().clone()])
            }
        };
        if let Some(trees) = span {
            inquiry.bench.name_differences(&trees, entrant.reports);
        }
    }
    Ok(())
}

/// The gates of such a package are skipped, so no comparison would show the loss of its tests.
fn removed_packages(judge: &Judge<'_>, change: &VettedChange) -> Result<Option<Hold>> {
    let repo = &judge.site.repo;
    let Captured { guard: Some(guard), gating, .. } = change.captured() else { return Ok(None) };
    let mut hold = Hold { reason: OTHER_TESTS.into(), paths: Vec::new() };
    for gate in gating.gates().filter(|it| !guard.has_released(OTHER_TESTS, &it.name)) {
        if has_lost_package(repo, gate, change.after())?
            && !has_lost_package(repo, gate, change.own_before())?
        {
            hold.reason += &format!(
                "\ngate `{}` cannot run, because the change removes its package",
                gate.name
            );
            hold.paths.extend(gate.package_folder().filter(|it| !hold.paths.contains(it)));
        }
    }
    Ok(Some(hold).filter(|it| !it.paths.is_empty()))
}
