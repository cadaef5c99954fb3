//! Finding the dependencies of a tree, or deciding how they are to be made.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use super::setup::SetupSlot;
use super::{OwnFiles, Pool, Preparation, unreviewed};
use crate::config::Program;
use crate::error::{Error, Result};
use crate::event::{Stage, stage};
use crate::exec::Packages;
use crate::fs::{Dir, Lock};
use crate::ids::{CommitId, RunId, TreeId, key_of};
use crate::path::RepoPath;
use crate::snapshot::list;
use crate::warm::{Dependencies, Draft, Inputs, Made, Origin, Store, Wanted, is_tools_cache};

/// What one slot's dependencies are to be made with.
pub(super) struct Recipe<'a> {
    pub pool: &'a Pool,
    pub run: &'a RunId,
    /// The slot's port, if `setup` asks for that.
    pub port: Option<u16>,
    pub with: &'a Preparation<'a>,
    /// The checkout's `node_modules` folders that may be copied.
    installs: Vec<RepoPath>,
    users_key: String,
    steps_key: String,
}

impl Pool {
    /// The dependencies of `commit`, which are made if need be. It is `None` if the project has none.
    pub(super) fn dependencies(
        &self,
        run: &RunId,
        commit: &CommitId,
        port: Option<u16>,
        with: &Preparation<'_>,
    ) -> Result<Option<Dependencies>> {
        let repo = &self.site.repo;
        let settings = &with.extras.settings;
        let installs = with.extras.installs_for_slot(repo, &repo.tree_of(commit)?, with.events)?;
        if settings.setup.is_none() && installs.is_empty() {
            return Ok(None);
        }
        let command = (&settings.setup, &settings.setup_inputs, &settings.keep, port);
        let place = (&repo.work_tree, &with.cone, with.fence.name());
        let users_key =
            key_of(&(self.generation(), command, place, with.extras.install_marks(&installs)?));
        // What a step's `setup` has downloaded can be shown only by the sandbox that it ran in.
        let steps_key = key_of(&(&users_key, with.sandbox.map(|it| it.name()), with.settings));
        Recipe { pool: self, run, port, with, installs, users_key, steps_key }
            .find_or_make(commit)
            .map(Some)
    }

    pub(super) fn dependency_store(&self) -> Store {
        Store { dir: self.root.join("setups"), trash: self.trash() }
    }
}

impl Recipe<'_> {
    /// What the user's own files give comes first. Only if the tree has other inputs does `setup`
    /// run on a step's files.
    fn find_or_make(&self, commit: &CommitId) -> Result<Dependencies> {
        let repo = &self.pool.site.repo;
        let store = self.pool.dependency_store();
        let tree = &self.with.visible(repo, &repo.tree_of(commit)?)?;
        if let Some(found) = store.find(self.wanted(Origin::User, tree))? {
            return Ok(found);
        }
        let has_setup = self.with.extras.settings.setup.is_some();
        let of_agents =
            if has_setup { self.pool.site.history.landed_by_agents()? } else { Vec::new() };
        // It is quicker to find this than to take their changes out.
        if !of_agents.is_empty()
            && let Some(found) = store.find(self.wanted(Origin::Step, tree))?
        {
            return Ok(found);
        }
        let users = unreviewed::without(&self.pool.site, &self.with.own, &of_agents)?;
        let own = &self.with.visible(repo, &users.tree)?;
        if !Inputs::Named.differ(repo, [own, tree], &[], &self.with.extras.settings)? {
            match self.users(&users, own) {
                Ok(made) if own == tree || made.serves(self.wanted(Origin::User, tree))? => {
                    return Ok(made);
                }
                Ok(_) => {}
                // The step may have mended it.
                Err(Error::SetupFailed { .. }) if own != tree => {}
                Err(error) => return Err(error),
            }
        }
        store
            .find(self.wanted(Origin::Step, tree))?
            .map_or_else(|| self.make(Origin::Step, commit, tree), Ok)
    }

    /// The dependencies of the user's own files, of which a slot holds `tree`. Runs that begin together
    /// make them once.
    fn users(&self, own: &OwnFiles, tree: &TreeId) -> Result<Dependencies> {
        let cancel = self.with.cancel;
        // A few names for all keys, so that lock files do not pile up.
        let lock = self.pool.site.lock_path(&format!("setup-{}", &self.users_key[..1]));
        let _one_at_a_time = Lock::acquire_unless(&lock, &mut || cancel.check())?;
        match self.pool.dependency_store().find(self.wanted(Origin::User, tree))? {
            Some(found) => Ok(found),
            None => self.make(Origin::User, &own.commit(&self.pool.site.repo)?, tree),
        }
    }

    fn wanted<'a>(&'a self, origin: Origin, tree: &'a TreeId) -> Wanted<'a> {
        let key = if origin == Origin::User { &self.users_key } else { &self.steps_key };
        Wanted { repo: &self.pool.site.repo, key, origin, tree, extras: self.with.extras }
    }

    fn make(&self, origin: Origin, commit: &CommitId, tree: &TreeId) -> Result<Dependencies> {
        let store = self.pool.dependency_store();
        let draft = store.draft()?;
        let made = match &self.with.extras.settings.setup {
            Some(command) => stage(self.with.events, Stage::Setup, || {
                self.set_up(command, (origin, commit), &draft)
            }),
            None => self.copy_only(&draft),
        };
        let finished = made.and_then(|made| draft.finish(made, self.wanted(origin, tree)));
        // Old values are only in the way, so trouble with them is no reason to stop.
        let _ = store.tidy();
        finished
    }

    /// `setup` starts from nothing, so that no package is there which it would not install. Only if
    /// it makes no `node_modules` does it get the checkout's: afterwards, or on a second try if it has
    /// failed without them.
    fn set_up(&self, command: &Program, files: (Origin, &CommitId), draft: &Draft) -> Result<Made> {
        // This program would not fail without them, but download some other version of its tool.
        let needs_them = command.text().split_whitespace().any(|word| word == "npx");
        if !self.installs.is_empty() && !needs_them {
            let mut slot = SetupSlot::lease(self.pool, self.run, files, self.with)?;
            let result = slot.run(command, self.port, draft);
            let is_installed = |path: &RepoPath| path.name() == b"node_modules";
            match result {
                Ok(made) if made.paths.iter().any(is_installed) => return Ok(made),
                Ok(mut made) => {
                    made.paths.extend(self.copy_installs(&draft.files(), &made.seen_at)?);
                    return Ok(made);
                }
                Err(Error::SetupFailed { .. })
                    if !slot.lease.mirror.others()?.iter().any(|it| is_installed(&it.path)) => {}
                Err(error) => return Err(error),
            }
        }
        let mut slot = SetupSlot::lease(self.pool, self.run, files, self.with)?;
        self.copy_installs(slot.lease.path(), &slot.lease.view().root)?;
        slot.run(command, self.port, draft)
    }

    /// Without `setup`, the dependencies are just the copies.
    fn copy_only(&self, draft: &Draft) -> Result<Made> {
        let seen_at = self.pool.site.repo.work_tree.clone();
        let paths = self.copy_installs(&draft.files(), &seen_at)?;
        let packages = Packages::Shared;
        Ok(Made { paths, inputs: Inputs::Named, has_read_tags: false, seen_at, packages })
    }

    fn copy_installs(&self, root: &Path, seen_at: &Path) -> Result<BTreeSet<RepoPath>> {
        let Preparation { extras, events, cancel, .. } = *self.with;
        let top = Dir::open(root)?;
        let mut copied = BTreeSet::new();
        for path in &self.installs {
            if extras.copy_cache(path, (root, seen_at), SystemTime::now(), events, cancel)? {
                // Nothing tells which tree the user's own caches in there were built from.
                for cache in list(&top, path)?.iter().filter(|it| is_tools_cache(&it.path)) {
                    top.remove_path(&cache.path)?;
                }
                copied.insert(path.clone());
            }
        }
        Ok(copied)
    }
}
