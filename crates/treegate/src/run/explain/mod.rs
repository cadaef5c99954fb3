//! Finding out why a change did not land, and what its new tests are worth. The run has left the queue by then, so nobody waits for this.

mod conflict;
mod failure_after_landing;
mod failure_on_tip;
mod new_packages;
mod new_tests;

pub(super) use failure_after_landing::find_clash;
pub(super) use failure_on_tip::{blame, is_due_to_uncommitted_edits};
pub(super) use new_packages::tell_of_new_packages;
pub(super) use new_tests::try_new_tests;

use super::alone::NEEDS_PRIVATE;
use super::frozen::Frozen;
use crate::candidate::{Captured, Stop};
use crate::error::Error;
use crate::report::GateStatus;

/// The same `stop`, with what can be known of its cause.
pub(super) fn why(run: &Frozen, stop: Stop, change: &Captured) -> Stop {
    if let Stop::DoesNotMerge(_) = stop {
        // The error names the paths even if this fails.
        run.recorder.conflicts_found(conflict::conflicts(run, change).unwrap_or_default());
    }
    with_what_is_left_out(run, blame(run, stop, run.cancel()))
}

/// A change that has passed on the user's files, and fails without what they have not pushed, needs that.
fn with_what_is_left_out(run: &Frozen, stop: Stop) -> Stop {
    let (Stop::GateFailed(failure), Some(paths @ [_, ..])) =
        (&stop, run.destination.left_out.get().map(Vec::as_slice))
    else {
        return stop;
    };
    let parent = run.request.parent.as_ref().filter(|_| run.request.worker().is_none());
    let earlier = parent.and_then(|it| run.runtime.site.history.record(&it.run).ok().flatten());
    let has_passed = |name| {
        earlier.iter().flat_map(|it| &it.report.gates).any(|it| {
            it.name == name && matches!(it.status, GateStatus::Passed | GateStatus::Cached)
        })
    };
    if !failure.blocking().all(|it| has_passed(&*it.name)) {
        return stop;
    }
    run.recorder.gates_ran(&failure.reports);
    Error::conflict(format!("{stop}, although it passed on your files. So {NEEDS_PRIVATE}"), paths)
        .into()
}
