//! Getting a slot ready: sources, dependencies and a build cache, in a layered slot or a plain one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::base::fit_in_a_layer;
use super::kept::Start;
use super::layered::lay_over;
use super::plain::{fill_bare, fill_for_gates, fill_for_worker};
use super::{Lease, Pool, Preparation, Role};
use crate::config::Backend;
use crate::error::{Error, Result};
use crate::fs;
use crate::ids::{CommitId, RunId, TreeId};
use crate::sandbox::Sandbox;
use crate::snapshot::Placed;
use crate::warm::{Dependencies, Outside, in_tree};
use crate::worktree::assign_port;

impl Pool {
    /// A slot for `role` that holds `commit`. It is a layered one if it can be.
    pub fn ready(
        &self,
        (role, run): (Role, &RunId),
        commit: &CommitId,
        start: &Start<'_>,
        with: &Preparation<'_>,
    ) -> Result<(Lease, Placed)> {
        let repo = &self.site.repo;
        let is_mounted = match role {
            Role::Gate => with.sandbox.is_some_and(Sandbox::can_mount),
            Role::Confined => with.backends.fence().is_ok_and(|it| it.can_mount()),
            _ => false,
        };
        if self.uses_layers(role, with) && self.fits_in_layers(commit, with)? {
            let mut lease =
                self.lease_with_dependencies((Role::Layer, run), commit, start, with)?;
            if lease.dependencies.as_ref().is_none_or(|it| it.suits(&repo.work_tree)) {
                let tree = with.visible(repo, &repo.tree_of(commit)?)?;
                let base = self.base_for(run, &tree, start.own_base(), with)?;
                lay_over(&mut lease, base, (commit, role), start, with)?;
                return placed(&lease, with).map(|placed| (lease, placed));
            }
        }
        let mut lease = self.lease_with_dependencies((role, run), commit, start, with)?;
        if is_mounted {
            lease.mount_at_checkout();
        }
        lease.or_start_over(with, |lease| match role {
            Role::Gate => fill_for_gates(lease, commit, start, with),
            _ => fill_for_worker(lease, commit, with),
        })?;
        placed(&lease, with).map(|placed| (lease, placed))
    }

    /// Waits for the turn of `tree` in these `writable` folders. It is `None` if there are none.
    pub fn enter_outside<'a>(
        &self,
        writable: impl Iterator<Item = &'a PathBuf>,
        tree: &TreeId,
        with: &Preparation<'_>,
    ) -> Result<Option<Outside>> {
        let repo = &self.site.repo;
        let folders: BTreeSet<_> = writable.map(|it| fs::resolve(it, &repo.work_tree)).collect();
        if folders.is_empty() {
            return Ok(None);
        }
        self.create()?;
        let store = self.top.join("outside");
        let outside = Outside::enter(repo, store, folders, [tree, &with.own.tree], with.cancel)?;
        // These are written anew for its gates.
        if self.is_cold() || !with.extras.included.is_empty() {
            outside.wait();
        }
        Ok(Some(outside))
    }

    /// A slot with `commit` and the included files, and with no dependencies and no build cache.
    /// `is_mounted` says that its command runs under bubblewrap.
    pub(super) fn bare_slot(
        &self,
        run: &RunId,
        commit: &CommitId,
        is_mounted: bool,
        with: &Preparation<'_>,
    ) -> Result<Lease> {
        let repo = &self.site.repo;
        if is_mounted
            && self.uses_layers(Role::Confined, with)
            && self.fits_in_layers(commit, with)?
        {
            let mut lease = self.lease(Role::Layer, run)?;
            let tree = with.visible(repo, &repo.tree_of(commit)?)?;
            let base = self.base_for(run, &tree, None, with)?;
            let start = Start { has_no_cache: true, ..Start::default() };
            return lay_over(&mut lease, base, (commit, Role::Layer), &start, with).map(|()| lease);
        }
        let mut lease = self.lease(Role::Gate, run)?;
        if is_mounted {
            lease.mount_at_checkout();
        }
        lease.or_start_over(with, |lease| fill_bare(lease, commit, with)).map(|()| lease)
    }

    /// Makes the first checkout for gates now, so that they need not wait for it. With `setup`, making
    /// the dependencies does that.
    pub fn check_out_for_gates(&self, run: &RunId, with: &Preparation<'_>) -> Result<()> {
        let role = if self.uses_layers(Role::Gate, with) { Role::Base } else { Role::Gate };
        match role {
            _ if self.has_slot(role) || with.extras.settings.setup.is_some() => Ok(()),
            Role::Base => self.use_base(run, with).map(drop),
            _ => self.bare_slot(run, &with.own.commit(&self.site.repo)?, false, with).map(drop),
        }
    }

    fn lease_with_dependencies(
        &self,
        (role, run): (Role, &RunId),
        commit: &CommitId,
        start: &Start<'_>,
        with: &Preparation<'_>,
    ) -> Result<Lease> {
        let lease = || self.lease_for(role, run, start);
        // A command that asks for the slot's port makes something for that slot alone. Otherwise the
        // lease comes last, so that `setup` can run in the very same slot.
        let setup = with.extras.settings.setup.as_ref();
        let early =
            setup.filter(|it| it.text().contains("TREEGATE_PORT")).map(|_| lease()).transpose()?;
        let port = early.as_ref().map(|it| assign_port(&self.site, it.path())).transpose()?;
        let find = || match self.dependencies(run, commit, port, with) {
            Err(error @ Error::SetupFailed { .. }) if with.can_do_without_setup => {
                with.events.warn(format!("the worker starts without its result: {error}"));
                Ok(None)
            }
            result => result,
        };
        let mut dependencies = find()?;
        if let Some(outside) = start.outside
            && !outside.admit(dependencies.as_ref())?
        {
            dependencies.iter().try_for_each(Dependencies::retire)?;
            dependencies = find()?;
            outside.admit(dependencies.as_ref())?;
        }
        let mut lease = early.map_or_else(lease, Ok)?;
        lease.dependencies = dependencies;
        Ok(lease)
    }

    fn uses_layers(&self, role: Role, with: &Preparation<'_>) -> bool {
        let is_under_bubblewrap = match role {
            Role::Gate => with.sandbox.is_some_and(|it| it.is(Backend::Bubblewrap)),
            _ => role == Role::Confined,
        };
        self.settings.layered && is_under_bubblewrap && self.can_layer(with.backends)
    }

    fn fits_in_layers(&self, commit: &CommitId, with: &Preparation<'_>) -> Result<bool> {
        let repo = &self.site.repo;
        Ok(fit_in_a_layer(&repo.diff(Some(&with.own.tree), &repo.tree_of(commit)?)?))
    }
}

/// What the slot has beside its tree.
fn placed(lease: &Lease, with: &Preparation<'_>) -> Result<Placed> {
    let made =
        lease.dependencies.iter().flat_map(|it| it.record.paths.iter().chain(&it.record.builds));
    let has_setup = with.extras.settings.setup.is_some();
    let (caches, mut paths): (Vec<_>, Vec<_>) =
        made.cloned().partition(|it| has_setup && with.extras.is_named_by_keep(it));
    // A layered slot has none of these in the folder that is captured.
    if lease.base.is_some() {
        return Ok(Placed { caches, ..Placed::default() });
    }
    if let Some(tree) = lease.mirror.tree() {
        paths.extend(with.extras.included_beside(&lease.pool.site.repo, tree)?);
    }
    paths.extend(lease.build.iter().flat_map(|it| &it.folders).filter_map(in_tree));
    let others = lease.mirror.last_scan().others.iter().map(|it| &it.path);
    paths.extend(others.chain(with.extras.builds()).cloned());
    let until = match paths.is_empty() {
        true => fs::Time::default(),
        false => fs::settle(&lease.dir().join("clock"))?,
    };
    Ok(Placed { paths, until, caches })
}
