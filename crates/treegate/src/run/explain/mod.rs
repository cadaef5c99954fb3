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

use super::frozen::Frozen;
use crate::candidate::{Captured, Stop};

/// The same `stop`, with what can be known of its cause.
pub(super) fn why(run: &Frozen, stop: Stop, change: &Captured) -> Stop {
    if let Stop::DoesNotMerge(_) = stop {
        // The error names the paths even if this fails.
        run.recorder.conflicts_found(conflict::conflicts(run, change).unwrap_or_default());
    }
    blame(run, stop, run.cancel())
}
