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
use super::ready::Start;
use super::{Lease, Pool, Preparation, Role};
use crate::error::Result;
use crate::fs::{self, Dir};
use crate::ids::{CommitId, RunId, TreeId};
use crate::sandbox::{Backends, Overlay};
use crate::worktree;

/// The shared stack is brought to the user's files before a job has to write more files than this.
const MAX_DELTA: usize = 32;

/// What a trial mount has shown, which holds until the machine starts again.
#[derive(Serialize, Deserialize)]
struct Trial {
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
            &Trial { boot: fs::boot_id(), problem: problem.clone() },
        );
        problem.map_or(Ok(()), Err)
    }

    /// Whether overlays work here. Only a trial that succeeded is remembered.
    pub fn can_layer(&self, backends: &Backends) -> bool {
        let known = fs::read_json::<Trial>(&self.trial_file());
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

impl Lease {
    /// Makes a layered slot show `commit`, with the lease's dependencies and the build cache of `base`.
    pub(super) fn lay_over(
        &mut self,
        mut base: Base,
        (commit, role): (&CommitId, Role),
        start: &Start<'_>,
        with: &Preparation<'_>,
    ) -> Result<()> {
        let repo = self.pool.site.repo.clone();
        self.drop_upper()?;
        [self.tmp(), self.cache(), self.path().into()].iter().try_for_each(|it| fs::own_dir(it))?;
        let tree = self.note_visible(commit, with)?;
        let included = with.extras.included_beside(&repo, &tree)?;

        let stack = &mut base.stack;
        let shown = stack.build.tree.clone();
        if start.has_no_cache {
            stack.drop_cache();
        }
        let mut update = stack.move_build_to(&repo, &tree)?;
        let dependencies = self.dependencies.as_ref();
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
        let laid = self.mirror.lay_over(&tree, &lower, (&base.dir().join("index"), &base.prepared));
        self.base = Some(base);
        laid
    }

    /// Shows the slot's `tree` or its `cache` with the layers beneath it, if there are any.
    pub(super) fn overlay(&self, part: &str) -> Option<Overlay> {
        let stack = &self.base.as_ref()?.stack;
        let lower = if part == "tree" { self.mirror.lower_layers() } else { stack.cache_folders() };
        let scratch = self.dir().join(format!("{part}-mount"));
        (!lower.is_empty()).then(|| Overlay { lower, upper: self.dir().join(part), scratch })
    }

    /// Adds what gates have written to the build cache to the stack of `base`.
    pub(super) fn stack_caches(&self, base: &mut Base, with: &Preparation<'_>) -> Result<()> {
        base.stack.change_build(|build| {
            build.keep_only(|folder| !fs::hides(self.dir(), folder));
            Ok(())
        })?;
        let written = self.find_caches(&mut base.stack.build, with)?;
        let upper = Dir::open(self.dir())?;
        let take = |dir: &Path| written.iter().try_for_each(|path| upper.move_path(path, dir));
        if !written.is_empty() {
            base.stack.add_cache(take)?;
        }
        base.stack.merge_small_layers()
    }

    /// Removes all that a layered slot's last job has written, except the index in its git dir.
    pub(super) fn drop_upper(&mut self) -> Result<()> {
        let old = self.dir().join("old");
        fs::remove_all(&old).and_then(|()| fs::own_dir(&old))?;
        let upper = Dir::open(self.dir())?.owned_child(b"tree")?;
        let written =
            fs::list(self.path()).into_iter().filter(|it| upper.is_some() && !it.ends_with(".git"));
        for (number, path) in written.chain([self.cache(), self.tmp(), self.packages()]).enumerate()
        {
            std::fs::rename(&path, old.join(number.to_string()))
                .or_else(|_| fs::remove_all(&path))?;
        }
        if upper.is_none() {
            fs::remove_all(self.path())?;
        }
        worktree::discard(&old, &self.pool.trash())
    }
}
