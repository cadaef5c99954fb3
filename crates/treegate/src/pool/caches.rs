//! Finding the build cache that gates have left in a slot of either kind.

use std::collections::BTreeSet;

use super::{Lease, Preparation};
use crate::error::Result;
use crate::path::RepoPath;
use crate::warm::{self, Build};

/// The build cache that is in the slot's own folder, by paths from there. It is added to `build`.
pub(super) fn find_caches(
    lease: &Lease,
    build: &mut Build,
    with: &Preparation<'_>,
) -> Result<BTreeSet<RepoPath>> {
    lease.remove_included(with)?;
    let slot = (lease.dir(), lease.mirror.last_scan());
    warm::find_caches(&lease.pool.site.repo, slot, lease.dependencies.as_ref(), with.extras, build)
}
