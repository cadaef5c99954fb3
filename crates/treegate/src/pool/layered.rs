//! Layered slots: an overlay of a base, a delta and an upper folder, which only the job has mounted.
//!
//! The slot's `tree` and `cache` are the upper folders. The delta holds the few files by which the
//! job's tree differs from the base's. They are written after all that the base has, so a build
//! tool rebuilds what depends on them and nothing else.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::base::{BaseInUse, PARTS};
use super::{Lease, Pool, Preparation, Role};
use crate::error::{Context, Result};
use crate::fs::{self, Dir};
use crate::git::{Difference, Mode};
use crate::ids::{CommitId, RunId};
use crate::path::RepoPath;
use crate::sandbox::{Backends, Overlay};
use crate::snapshot::{Placed, write_layer};
use crate::worktree::{self, NODE_LOCK_FILES, WorktreeExtras};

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

    /// A slot for `role` that holds `commit`: a layered one if it can be, else the `held` one or
    /// another plain one. `writes_outside` says that its commands may keep a build elsewhere.
    pub fn ready(
        &self,
        (role, run): (Role, &RunId),
        held: Option<Lease>,
        (commit, writes_outside): (&CommitId, bool),
        with: &Preparation<'_>,
    ) -> Result<(Lease, Placed)> {
        let (repo, held) = (&self.site.repo, held.filter(|lease| lease.slot.role == role));
        let tree = repo.tree_of(commit)?;
        if self.uses_layers(role, with)
            && with.fits_in_a_layer(&repo.diff(Some(&with.own.tree), &tree)?)?
        {
            let visible = with.visible(repo, &tree)?;
            let mut base = self.use_base(run, &visible, with)?;
            // Such a build outlasts a delta, so the files' times must not go back when that is dropped.
            if writes_outside {
                base = base.advanced(repo, &visible)?;
            }
            let is_behind = writes_outside && *base.stack.tree() != visible;
            if !(is_behind || base.stack.is_built && role == Role::Gate) {
                let mut lease = self.lease(Role::Layer, run)?;
                return lease.lay_over(base, commit, role, with).map(|placed| (lease, placed));
            }
        }
        let mut lease = held.map_or_else(|| self.lease(role, run), Ok)?;
        lease.prepare(commit, with).map(|placed| (lease, placed))
    }

    /// Does now what a gate on the user's own files would otherwise wait for. With `setup`, it
    /// leaves all but the checkout to whoever can show its progress.
    pub fn check_out_for_gates(&self, run: &RunId, with: &Preparation<'_>) -> Result<()> {
        let own = || with.own.commit(&self.site.repo);
        let role = if self.uses_layers(Role::Gate, with) { Role::Base } else { Role::Gate };
        match role {
            _ if self.has_slot(role) => Ok(()),
            Role::Base if with.extras.settings.setup.is_none() => {
                self.use_base(run, &with.visible(&self.site.repo, &with.own.tree)?, with).map(drop)
            }
            Role::Base => {
                let lock = fs::Lock::try_acquire(&self.site.lock_path("bases"))?;
                lock.filter(|_| !self.has_slot(role))
                    .map_or(Ok(()), |_lock| self.lease(role, run)?.check_out(&own()?, with))
            }
            _ => self.lease(role, run)?.check_out(&own()?, with),
        }
    }

    fn uses_layers(&self, role: Role, with: &Preparation<'_>) -> bool {
        let is_under_bubblewrap = match role {
            Role::Gate => with.sandbox.is_some_and(|it| it.is(crate::Backend::Bubblewrap)),
            _ => role == Role::Confined,
        };
        self.settings.layered && is_under_bubblewrap && self.can_layer(with.backends)
    }

    fn trial_file(&self) -> PathBuf {
        self.root.join("overlay.json")
    }
}

impl Preparation<'_> {
    /// Whether the `differences` change nothing but their own files. Attributes change how others
    /// are written, a submodule has a checkout of its own, and `setup` would have to run again.
    pub(super) fn fits_in_a_layer(&self, differences: &[Difference]) -> Result<bool> {
        let inputs = self.extras.settings.setup_inputs.matcher()?;
        let is_input = |path: &RepoPath| {
            self.extras.settings.setup.is_some() && inputs.matches(path)
                || NODE_LOCK_FILES.iter().any(|name| name.as_bytes() == path.name())
        };
        Ok(!differences.iter().any(|it| {
            it.path.is_attributes() || it.involves(Mode::Submodule) || is_input(&it.path)
        }))
    }
}

impl Lease {
    fn lay_over(
        &mut self,
        base: BaseInUse,
        commit: &CommitId,
        role: Role,
        with: &Preparation<'_>,
    ) -> Result<Placed> {
        let (repo, delta) = (self.pool.site.repo.clone(), self.delta());
        self.drop_layers()?;
        [self.tmp(), self.cache(), self.path().into(), delta.join("cache")]
            .iter()
            .try_for_each(|it| fs::own_dir(it))?;
        let tree = self.note_visible(commit, with)?;
        write_layer(
            &repo,
            &delta.join("tree"),
            [base.stack.tree(), &tree],
            &self.dir().join("scratch-index"),
        )?;
        let lower = [vec![delta.join("tree")], base.folders("tree")].concat();
        self.mirror.lay_over(&tree, &lower, (&base.dir().join("index"), &base.stack.prepared))?;
        // The commit of a gate is in its run's ref, or is needed only for as long as the gate runs.
        if role == Role::Confined {
            self.register(commit)?;
        }
        Ok(self.base.insert(base).stack.placed.clone())
    }

    pub fn is_layered(&self) -> bool {
        self.slot.role == Role::Layer
    }

    /// The overlay for one of the [`PARTS`] of a layered slot.
    pub(super) fn overlay(&self, part: &str) -> Option<Overlay> {
        let lower = [vec![self.delta().join(part)], self.base.as_ref()?.folders(part)].concat();
        Some(Overlay {
            lower,
            upper: self.dir().join(part),
            scratch: self.dir().join(format!("{part}-mount")),
        })
    }

    /// Gives the slot back after its gates have passed. What they wrote in the `keep` folders and
    /// the cache goes to the base, together with the files that they judged.
    pub fn release_after_pass(mut self, extras: &WorktreeExtras) -> Result<()> {
        let (Some(tree), Some(base)) = (self.mirror.tree().cloned(), self.base.take()) else {
            return Ok(());
        };
        let (mut caches, written) =
            self.mirror.caches_in_layer(&|it| extras.keeps(it), &|it| extras.keeps_inside(it))?;
        // Later gates need what `setup` made, even if this one has removed it.
        caches
            .retain(|it| self.mirror.find(it).is_some() || !base.stack.placed.caches.contains(it));
        if extras.settings.keep.is_empty()
            || caches.is_empty() && fs::list(&self.cache()).is_empty()
        {
            return base.release(None);
        }
        let (delta, upper) = (self.delta(), Dir::open(self.path())?);
        let files = Dir::open(&delta.join("tree"))?;
        for cache in &caches {
            let (from, to) = (
                upper.descend_creating(&cache.parent())?,
                files.descend_creating(&cache.parent())?,
            );
            from.move_to(cache.name(), &to, cache.name())?;
        }
        std::fs::rename(self.cache(), delta.join("cache")).at("move", self.cache())?;
        // The gate may have built from other contents and then put these back, so they must be newer.
        let scratch = self.dir().join("scratch-index");
        self.pool.site.repo.export_files(&tree, &written, &delta.join("tree"), &scratch)?;
        base.release(Some((&delta, &tree)))
    }

    /// Removes all that a layered slot's last job had, except the index in its git dir.
    pub(super) fn drop_layers(&mut self) -> Result<()> {
        let old = self.dir().join("old");
        fs::remove_all(&old).and_then(|()| fs::own_dir(&old))?;
        let upper = Dir::open(self.dir())?.owned_child(PARTS[0].as_bytes())?;
        let written =
            fs::list(self.path()).into_iter().filter(|it| upper.is_some() && !it.ends_with(".git"));
        for (number, path) in
            written.chain([self.cache(), self.tmp(), self.delta(), self.packages()]).enumerate()
        {
            std::fs::rename(&path, old.join(number.to_string()))
                .or_else(|_| fs::remove_all(&path))?;
        }
        if upper.is_none() {
            fs::remove_all(self.path())?;
        }
        if fs::has_at_most(&old, 200) {
            fs::remove_all(&old)
        } else {
            worktree::discard(&old, &self.pool.trash())
        }
    }

    fn delta(&self) -> PathBuf {
        self.dir().join("delta")
    }
}
