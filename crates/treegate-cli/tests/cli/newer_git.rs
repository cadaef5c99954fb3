//! What only a later git than the oldest supported one can do.

use crate::fixture::Project;
use crate::repositories::works;

/// `None` if git is too old for that.
pub fn with_reftable() -> Option<Project> {
    Project::new().has_git(45).then(|| Project::with("git init -q -b main --ref-format=reftable"))
}

#[test]
fn reftable() {
    with_reftable().inspect(works);
}

#[test]
fn a_reftable_is_synced_before_anything_relies_on_it() {
    with_reftable().inspect(crate::power_cuts::check_each_mode);
}
