//! Plain slots: a checkout of its own, with copies of the dependencies and of the build cache.
//!
//! What a command writes there cannot be dropped, so it is noticed and undone. The dependencies are
//! put back from their value. A gate's slot has the build cache that may serve any run in `saved`,
//! and puts it back from there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::build::{Build, Update, in_slot, in_tree};
use super::caches::is_tools_cache;
use super::ready::Start;
use super::slot::Unsaved;
use super::value::Checked;
use super::{Lease, Preparation, Role};
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{self, CopyRules, Dir};
use crate::ids::{CommitId, RunId, TreeId, key_of};
use crate::path::RepoPath;
use crate::sandbox::Sandbox;
use crate::snapshot::{Contents, Found, Inventory, Spare, Tally, cache, copy_over, list};

/// The slot's copy of its dependencies.
#[derive(Serialize, Deserialize)]
struct Installed {
    id: RunId,
    paths: BTreeSet<RepoPath>,
    /// The stamps at which its files are known to equal the value's.
    inventory: Inventory,
}

/// The build cache in `saved`.
#[derive(Serialize, Deserialize)]
struct Saved {
    build: Build,
    /// The stamps at which the slot's files are known to equal the saved ones.
    inventory: Inventory,
    tally: Tally,
    checked: Checked,
}

impl Lease {
    /// Makes a plain slot hold `commit`, the lease's dependencies and a build cache, and no more.
    pub(super) fn fill(
        &mut self,
        commit: &CommitId,
        start: &Start<'_>,
        with: &Preparation<'_>,
    ) -> Result<()> {
        let repo = self.pool.site.repo.clone();
        let is_for_gates = self.slot.role == Role::Gate;
        let has_caches = self.clear_scratch(with)?;
        let tree = self.note_visible(commit, with)?;
        let included = with.extras.included_beside(&repo, &tree)?;
        let dependencies = self.dependencies.clone();
        let (installed, replaced) = match cache::load::<Installed>(&self.installed_file()) {
            Some((it, _))
                if has_caches && dependencies.as_ref().is_some_and(|new| *new.id() == it.id) =>
            {
                (Some(it), BTreeSet::new())
            }
            old => (None, old.map(|(it, _)| it.paths).unwrap_or_default()),
        };

        let own = self.owner.unsaved.take().filter(|it| start.is_own(&it.id));
        self.save_owner()?;
        let mut saved = (is_for_gates && own.is_none()).then(|| self.saved(with)).transpose()?;
        let source = if saved.is_some() { self.saved_dir() } else { self.dir().to_owned() };
        let known = own.map(|it| it.build).or(saved.as_ref().map(|it| it.build.clone()));
        let mut build = known.unwrap_or_else(|| Build::empty(&tree));
        let mut update = build.move_to(&repo, &tree, &[source])?;
        if is_for_gates || installed.is_none() {
            build.pair_with(&repo, dependencies.as_ref(), &mut update)?;
        }
        build.include(with.extras.key_of_included(&included), &mut update);
        if is_for_gates {
            build.wait_for(&update);
        }
        if let Some(outside) = start.outside {
            update.stale.extend(outside.too_old(&|it| Some(self.mirror.find(it)?.1)));
        }

        let seeds = std::mem::take(&mut update.seeds);
        let caches: BTreeSet<_> = build.folders.difference(&seeds).cloned().collect();
        let mut stays: BTreeSet<_> = caches.iter().filter_map(in_tree).collect();
        stays.extend(installed.iter().flat_map(|it| it.paths.clone()));
        // What a worker builds gives no verdict, so it stays for the next one.
        let keeps_all = !is_for_gates && has_caches;
        let spare = |found: &Found| match found {
            _ if stays.contains(&found.path) => Spare::Yes,
            _ if keeps_all && with.extras.keeps(found) && !replaced.contains(&found.path) => {
                Spare::IfIgnored
            }
            _ if keeps_all && with.extras.keeps_inside(found) => Spare::LookInside,
            _ if found.path.holds_any(&stays) => Spare::LookInside,
            _ => Spare::No,
        };
        self.bring_to(commit, update, &spare, with)?;

        self.restore_dependencies(installed, &caches, with.cancel)?;
        if is_for_gates {
            self.clear_cache_folder(&caches)?;
        } else if !std::mem::replace(&mut self.owner.has_users_builds, true) {
            self.copy_users_builds(self.dir(), with)?;
        }
        if let Some(saved) = &mut saved {
            self.restore_caches(saved, &caches, with.cancel)?;
        }
        self.plant(&seeds, with.cancel)?;
        with.extras.copy_included(&included, self.path())?;
        self.build = Some(build);
        Ok(())
    }

    /// Makes a plain slot hold `commit` and the included files, and no more.
    pub(super) fn fill_bare(&mut self, commit: &CommitId, with: &Preparation<'_>) -> Result<()> {
        self.owner.unsaved = None;
        self.save_owner()?;
        for folder in [self.tmp(), self.cache(), self.packages()] {
            fs::remove_all(&folder).and_then(|()| fs::own_dir(&folder))?;
        }
        let tree = self.bring_to(commit, Update::default(), &|_| Spare::No, with)?;
        let included = with.extras.included_beside(&self.pool.site.repo, &tree)?;
        with.extras.copy_included(&included, self.path())
    }

    /// Brings the files to `commit`, and writes the stale ones again. Returns what it holds of the tree.
    pub(super) fn bring_to(
        &mut self,
        commit: &CommitId,
        mut update: Update,
        spare: &dyn Fn(&Found) -> Spare,
        with: &Preparation<'_>,
    ) -> Result<TreeId> {
        let tree = self.note_visible(commit, with)?;
        update.restrict_to(&self.pool.site.repo, &tree)?;
        self.mirror.sync_renewing(&tree, &update.stale, spare, with.events, with.cancel)?;
        self.register(commit).map(|()| tree)
    }

    /// Notes the build cache that gates have left in the slot. It stays there until the next lease.
    pub(super) fn note_caches(
        &mut self,
        mut build: Build,
        with: &Preparation<'_>,
    ) -> Result<RunId> {
        let found = self.find_caches(&mut build, with)?;
        build.keep_only(|folder| found.contains(folder));
        let newest = Contents::at(self.dir(), &found, &|_| false)?.settle_times(self.dir())?;
        build.newest = build.newest.max(newest);
        let id = RunId::random();
        self.owner.unsaved = Some(Unsaved { id: id.clone(), build, awaited_by: None });
        Ok(id)
    }

    /// Makes the build cache that was noted under `id` the one for any run, if it is still here.
    pub(super) fn save_caches(&mut self, id: &RunId) -> Result<()> {
        let Some(Unsaved { build, .. }) = self.owner.unsaved.take_if(|it| it.id == *id) else {
            return Ok(());
        };
        let known = cache::load::<Saved>(&self.saved_file()).map(|(it, _)| it.inventory);
        fs::remove_file(&self.saved_file())?;
        if known.is_none() {
            fs::remove_all(&self.saved_dir())?;
        }
        fs::own_dir(&self.saved_dir())?;
        let now = Contents::at(self.dir(), &build.folders, &|_| false)?.inventory();
        let cancel = CancelToken::default();
        for path in known.unwrap_or_default().differences(&now) {
            copy_over(self.dir(), &self.saved_dir(), &path, &CopyRules::exact(&cancel))?;
        }
        self.write_saved(build, now).map(drop)
    }

    /// Empties the scratch folders. If the slot is now to be seen at another path, every cache goes too:
    /// a build tool would take a program with the old path built into it for up to date. Returns whether
    /// the caches stay.
    fn clear_scratch(&mut self, with: &Preparation<'_>) -> Result<bool> {
        let is_mounted = match self.slot.role {
            Role::Gate => with.sandbox.is_some_and(Sandbox::can_mount),
            Role::Confined => with.backends.fence().is_ok_and(|it| it.can_mount()),
            Role::Work | Role::Base | Role::Layer => false,
        };
        self.owner.seen_at =
            is_mounted.then(|| RepoPath::from_path(&self.pool.site.repo.work_tree));
        let keep = &with.extras.settings.keep;
        let conversion = self.pool.site.repo.conversion_key();
        let key = key_of(&(self.pool.generation(), &self.owner.seen_at, keep, conversion));
        let has_caches = self.owner.caches_key == key;
        if !has_caches {
            fs::remove_file(&self.saved_file())?;
            self.owner.unsaved = None;
            self.owner.has_users_builds = false;
            self.owner.caches_key = key;
        }
        if !has_caches || keep.is_empty() {
            fs::remove_all(&self.cache())?;
        }
        // What one command has downloaded must not reach the next.
        [self.tmp(), self.packages()].iter().try_for_each(|it| fs::remove_all(it))?;
        [self.tmp(), self.cache()].iter().try_for_each(|it| fs::own_dir(it))?;
        Ok(has_caches)
    }

    /// Undoes all that was written to the dependencies, except to the `caches` inside them.
    fn restore_dependencies(
        &self,
        installed: Option<Installed>,
        caches: &BTreeSet<RepoPath>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let Some(dependencies) = &self.dependencies else {
            return fs::remove_file(&self.installed_file());
        };
        let paths = &dependencies.record.paths;
        let is_for_gates = self.slot.role == Role::Gate;
        let is_new = installed.is_none();
        let mut inventory = installed.map(|it| it.inventory).unwrap_or_default();
        let is_cache = |path: &RepoPath| match is_for_gates {
            true => caches.contains(&in_slot(path)),
            false => is_tools_cache(path) && !inventory.has(path),
        };
        let mut wrong =
            inventory.differences(&Contents::at(self.path(), paths, &is_cache)?.inventory());
        wrong.extend(paths.iter().filter(|path| !inventory.has(path)).cloned());
        if wrong.is_empty() && !is_new {
            return Ok(());
        }
        fs::remove_file(&self.installed_file())?;
        let seen_at = self.seen_at();
        for path in &wrong {
            let rules = dependencies.copy_rules(path, &seen_at, cancel);
            copy_over(&dependencies.files(), self.path(), path, &rules)?;
        }
        inventory.take_within(&wrong);
        inventory.add(Contents::at(self.path(), &wrong, &|_| false)?.inventory());
        fs::settle(&self.dir().join("clock"))?;
        let installed =
            Installed { id: dependencies.id().clone(), paths: paths.clone(), inventory };
        cache::save(&self.installed_file(), &installed).map(drop)
    }

    /// Makes these `folders` of the slot what they are in `saved`.
    fn restore_caches(
        &self,
        saved: &mut Saved,
        folders: &BTreeSet<RepoPath>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let known = saved.inventory.take_within(folders);
        let look = || Contents::at(self.dir(), folders, &|_| false).map(Contents::inventory);
        let wrong = known.differences(&look()?);
        if wrong.is_empty() {
            return Ok(());
        }
        for path in &wrong {
            copy_over(&self.saved_dir(), self.dir(), path, &CopyRules::exact(cancel))?;
        }
        saved.inventory.add(look()?);
        fs::settle(&self.dir().join("clock"))?;
        cache::save(&self.saved_file(), saved).map(drop)
    }

    fn clear_cache_folder(&self, caches: &BTreeSet<RepoPath>) -> Result<()> {
        let top = Dir::open(self.dir())?;
        let inside = list(&top, &RepoPath::new("cache"))?;
        inside
            .iter()
            .filter(|it| !caches.contains(&it.path))
            .try_for_each(|it| top.remove_path(&it.path))
    }

    /// Copies these `seeds` from the builds that `setup` has made.
    fn plant(&self, seeds: &BTreeSet<RepoPath>, cancel: &CancelToken) -> Result<()> {
        let Some(dependencies) = &self.dependencies else { return Ok(()) };
        let seen_at = self.seen_at();
        for seed in seeds {
            let rules = dependencies.copy_rules(seed, &seen_at, cancel);
            copy_over(&dependencies.builds(), self.dir(), seed, &rules)?;
        }
        Ok(())
    }

    /// The saved build cache. If there is none that is whole, it starts from the checkout's.
    fn saved(&self, with: &Preparation<'_>) -> Result<Saved> {
        match cache::load::<Saved>(&self.saved_file()).map(|(it, _)| it) {
            Some(saved) if !saved.checked.is_due() && Dir::open(&self.saved_dir()).is_ok() => {
                return Ok(saved);
            }
            Some(saved)
                if Contents::of(&self.saved_dir()).is_ok_and(|it| it.tally() == saved.tally) =>
            {
                // A power cut may have emptied the slot's own files too, which their stamps then show.
                return self.write_saved(saved.build, saved.inventory);
            }
            _ => fs::remove_file(&self.saved_file())?,
        }
        let dir = self.saved_dir();
        fs::remove_all(&dir).and_then(|()| fs::own_dir(&dir.join("tree")))?;
        let mut build = Build::empty(&with.visible(&self.pool.site.repo, &with.own.tree)?);
        build.folders = self.copy_users_builds(&dir, with)?;
        // These stamps are not the slot's, so all of it is copied there.
        let inventory = Contents::at(&dir, &build.folders, &|_| false)?.inventory();
        self.write_saved(build, inventory)
    }

    fn write_saved(&self, build: Build, inventory: Inventory) -> Result<Saved> {
        fs::settle(&self.dir().join("clock"))?;
        let tally = Contents::of(&self.saved_dir())?.tally();
        let saved = Saved { build, inventory, tally, checked: Checked::now() };
        cache::save(&self.saved_file(), &saved).map(|_| saved)
    }

    /// Copies the checkout's own builds into `dir`, which is laid out as a slot is, and lists them.
    /// Nothing tells which tree they were built from, so they are dated before every source.
    pub(super) fn copy_users_builds(
        &self,
        dir: &Path,
        with: &Preparation<'_>,
    ) -> Result<BTreeSet<RepoPath>> {
        let mut copied = BTreeSet::new();
        let places = (&*dir.join("tree"), &*self.seen_at());
        for path in with.extras.builds().iter().filter(|_| self.pool.may_copy_users_builds()) {
            if with.extras.copy_cache(
                path,
                places,
                crate::worktree::before(self.owner.birth),
                with.events,
                with.cancel,
            )? {
                copied.insert(in_slot(path));
            }
        }
        Ok(copied)
    }

    fn installed_file(&self) -> PathBuf {
        self.dir().join("installed")
    }

    fn saved_dir(&self) -> PathBuf {
        self.dir().join("saved")
    }

    fn saved_file(&self) -> PathBuf {
        self.dir().join("saved-record")
    }
}
