//! Layered slots: an overlay that only the job has mounted.
//!
//! ```text
//! upper           what the job writes; it is the slot's own `tree` and `cache`
//! included files
//! dependencies
//! sources         the files that have changed since the base was prepared
//! base
//! build cache
//! ```

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::base::Base;
use super::caches::find_caches;
use super::kept::Start;
use super::{Lease, Pool, Preparation, Role};
use crate::error::Result;
use crate::exec::Overlay;
use crate::fs::{self, Dir};
use crate::ids::{CommitId, RunId, TreeId};
use crate::sandbox::Backends;

/// The shared stack is brought to the user's files before a job has to write more files than this.
const MAX_DELTA: usize = 32;

/// What a trial mount has shown, which holds until the machine starts again.
#[derive(Serialize, Deserialize)]
struct MountTest {
    boot: String,
    problem: Option<String>,
}

impl Pool {
    /// Mounts an overlay in the pool's folder for real. The error says why that does not work.
    pub fn try_layers(&self, backends: &Backends) -> Result<(), String> {
        self.create().map_err(|error| error.to_string())?;
        if !Overlay::can_cover(&self.root) {
            return Err(
                "the pool's folder has another group than yours, or a mount inside it".into()
            );
        }
        let scratch = self.trash().join(RunId::random().as_str());
        let problem = backends.try_overlay(&scratch).err();
        let _ = fs::remove_all(&scratch);
        // Without a lock, another run may write this at the same moment, and it is only a cache.
        let _ = fs::replace_json(
            &self.trial_file(),
            &MountTest { boot: fs::boot_id(), problem: problem.clone() },
        );
        problem.map_or(Ok(()), Err)
    }

    /// Whether overlays work here. Only a trial that succeeded is remembered.
    pub fn can_layer(&self, backends: &Backends) -> bool {
        let known = fs::read_json::<MountTest>(&self.trial_file());
        known.is_some_and(|it| it.boot == fs::boot_id() && it.problem.is_none())
            && Overlay::can_cover(&self.root)
            || self.try_layers(backends).is_ok()
    }

    fn trial_file(&self) -> PathBuf {
        self.top.join("overlay.json")
    }

    /// A base for a job on the `wanted` tree, with the stack that the job starts from.
    pub(super) fn base_for(
        &self,
        run: &RunId,
        wanted: &TreeId,
        own: Option<&Base>,
        with: &Preparation<'_>,
    ) -> Result<Base> {
        let repo = &self.site.repo;
        let mut base = self.use_base(run, with)?;
        if let Some(own) = own.filter(|it| it.is_beside(&base) && it.stack.is_whole(false)) {
            return Ok(own.clone());
        }
        let shown = base.stack.build.tree.clone();
        let users = with.visible(repo, &with.own.tree)?;
        let is_far = |tree| Ok::<_, crate::Error>(repo.diff(Some(&shown), tree)?.len() > MAX_DELTA);
        if is_far(&users)? && is_far(wanted)? {
            let update = base.stack.move_build_and_wait(repo, &users)?;
            base.stack.add_sources(repo, &shown, update)?;
            base.stack.merge_small_layers()?;
            base.share()?;
        }
        Ok(base)
    }
}

/// Makes a layered slot show `commit`, with the lease's dependencies and the build cache of `base`.
pub(super) fn lay_over(
    lease: &mut Lease,
    mut base: Base,
    (commit, role): (&CommitId, Role),
    start: &Start<'_>,
    with: &Preparation<'_>,
) -> Result<()> {
    let repo = lease.pool.site.repo.clone();
    lease.mount_at_checkout();
    lease.drop_upper()?;
    [lease.tmp(), lease.cache(), lease.path().into()].iter().try_for_each(|it| fs::own_dir(it))?;
    let tree = lease.note_visible(commit, with)?;
    let included = with.extras.included_beside(&repo, &tree)?;

    let stack = &mut base.stack;
    let shown = stack.build.tree.clone();
    if start.has_no_cache {
        stack.drop_cache();
    }
    let mut update = stack.move_build_to(&repo, &tree)?;
    let dependencies = lease.dependencies.as_ref();
    let has_new_included = stack.change_build(|build| {
        build.pair_with(&repo, dependencies, &mut update)?;
        let are_new = build.include(with.extras.key_of_included(&repo, &tree)?, &mut update);
        // A worker's build is thrown away, and gives no verdict.
        if role == Role::Gate {
            build.wait_for(&update);
        }
        // They join the cache below, once what they replace is hidden.
        build.keep_only(|folder| !update.seeds.contains(folder));
        Ok(are_new)
    })?;
    if let Some(dependencies) = dependencies {
        stack.plant(dependencies, std::mem::take(&mut update.seeds))?;
    }
    // A build in a `writable` folder may have been made with other included files.
    if has_new_included || start.outside.is_some() {
        let copy = |root: &Path| with.extras.copy_included(&included, root);
        stack.set_included((!included.is_empty()).then_some(copy))?;
    }
    start.outside.inspect(|outside| outside.add_times_to(&mut update));
    stack.add_sources(&repo, &shown, update)?;

    let installed = dependencies.filter(|it| !it.record.paths.is_empty()).map(|it| it.files());
    let lower = stack.tree_folders(installed);
    let laid = lease.mirror.lay_over(&tree, &lower, (&base.dir().join("index"), &base.prepared));
    lease.base = Some(base);
    laid
}

/// Adds what gates have written to the build cache to the stack of `base`.
pub(super) fn stack_caches(lease: &Lease, base: &mut Base, with: &Preparation<'_>) -> Result<()> {
    base.stack.change_build(|build| {
        build.keep_only(|folder| !fs::hides(lease.dir(), folder));
        Ok(())
    })?;
    let written = find_caches(lease, &mut base.stack.build, with)?;
    let upper = Dir::open(lease.dir())?;
    let take = |dir: &Path| written.iter().try_for_each(|path| upper.move_path(path, dir));
    if !written.is_empty() {
        base.stack.add_cache(take)?;
    }
    base.stack.merge_small_layers()
}
