//! Taking what gates have built out of their slot.

use super::kept::{Judged, Kept, Whereabouts};
use super::layered::stack_caches;
use super::plain::note_caches;
use super::{Lease, Preparation};
use crate::error::Result;
use crate::ids::RunId;
use crate::path::RepoPath;
use crate::warm::Build;

/// Gives the slot back after its gates have run to their ends, and returns what they have built.
/// `awaited_by` is the run that is about to share that, for which a plain slot is then kept free.
pub(crate) fn release_with_build(
    mut lease: Lease,
    judged: Judged,
    awaited_by: Option<&RunId>,
    with: &Preparation<'_>,
) -> Result<Option<Kept>> {
    if let Some(build) = build_mut(&mut lease) {
        build.dropped.is_harmless |= judged.has_passed;
    }
    let place = match (lease.base.clone(), lease.build.take()) {
        _ if lease.spoilt.is_some() => return Ok(None),
        (Some(mut base), _) => {
            stack_caches(&lease, &mut base, with)?;
            Whereabouts::Layers(base.into())
        }
        (None, Some(build)) => Whereabouts::Slot(note_caches(&mut lease, build, awaited_by, with)?),
        (None, None) => return Ok(None),
    };
    Ok(Some(Kept { place, judged }))
}

/// Something that the build cache may vouch for, and for want of which a gate may have failed with
/// this `output`.
pub(crate) fn missed_output(lease: &mut Lease, output: &str) -> Option<RepoPath> {
    let root = lease.path().to_owned();
    build_mut(lease)?.dropped.missed(&root, output)
}

fn build_mut(lease: &mut Lease) -> Option<&mut Build> {
    lease.base.as_mut().map(|it| &mut it.stack.build).or(lease.build.as_mut())
}
