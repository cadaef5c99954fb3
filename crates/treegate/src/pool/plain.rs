//! Plain slots: a checkout of its own, with copies of the dependencies and of the build cache.
//!
//! What a command writes there cannot be dropped, so the next job undoes it.

use std::collections::BTreeSet;
use std::path::Path;

use super::ready::Start;
use super::slot::Unsaved;
use super::{Lease, Preparation, Role};
use crate::error::Result;
use crate::fs::{self, Dir};
use crate::ids::{CommitId, RunId, TreeId, key_of};
use crate::path::RepoPath;
use crate::sandbox::Sandbox;
use crate::snapshot::{Contents, Found, Spare, copy_over, list};
use crate::warm::{Build, Installed, Saved, Update, in_slot, in_tree};
use crate::warm::{cargo_programs, is_tools_cache, tracks_everything};
use crate::worktree;

impl Lease {
    /// Makes a gate's slot hold `commit`, the lease's dependencies and a build cache, and no more.
    pub(super) fn fill_for_gates(
        &mut self,
        commit: &CommitId,
        start: &Start<'_>,
        with: &Preparation<'_>,
    ) -> Result<()> {
        let repo = self.pool.site.repo.clone();
        self.clear_scratch(with.sandbox.is_some_and(Sandbox::can_mount), with)?;
        let own = self.owner.unsaved.take().filter(|it| start.is_own(&it.id));
        self.save_owner()?;
        let (mut build, saved, files) = match own {
            Some(own) => (own.build, None, self.dir().to_owned()),
            None => {
                let saved = Saved::load(self.dir()).map_or_else(|| self.start_saved(with), Ok)?;
                (saved.build.clone(), Some(saved), Saved::dir(self.dir()))
            }
        };
        let tree = self.note_visible(commit, with)?;
        build.keep_only(|_| !start.has_no_cache);
        let mut update = build.move_to(&repo, &tree, &[files])?;
        let outputs = std::mem::take(&mut update.outputs);
        build.pair_with(&repo, self.dependencies.as_ref(), &mut update)?;
        build.include(with.extras.key_of_included(&repo, &tree)?, &mut update);
        build.wait_for(&update);
        start.outside.inspect(|outside| outside.add_times_to(&mut update));

        let caches: BTreeSet<_> = build.folders.difference(&update.seeds).cloned().collect();
        let stays = caches.iter().filter_map(in_tree).collect();
        self.fill(
            commit,
            update,
            stays,
            &|_| Spare::No,
            &|it| caches.contains(&in_slot(it)),
            with,
        )?;
        let top = Dir::open(self.dir())?;
        for other in
            list(&top, &RepoPath::new("cache"))?.iter().filter(|it| !caches.contains(&it.path))
        {
            top.remove_path(&other.path)?;
        }
        saved.map(|saved| saved.restore(self.dir(), &caches, with.cancel)).transpose()?;
        outputs.iter().try_for_each(|path| top.remove_path(path))?;
        self.build = Some(build);
        self.copy_included(&tree, with)
    }

    /// The same for a worker. What it builds gives no verdict, so that simply stays for the next one.
    pub(super) fn fill_for_worker(
        &mut self,
        commit: &CommitId,
        with: &Preparation<'_>,
    ) -> Result<()> {
        let is_mounted = self.slot.role == Role::Confined
            && with.backends.fence().is_ok_and(|it| it.can_mount());
        let has_caches = self.clear_scratch(is_mounted, with)?;
        let tree = self.note_visible(commit, with)?;
        let mut update = Update::default();
        let installed = Installed::load(self.dir());
        if !installed
            .as_ref()
            .zip(self.dependencies.as_ref())
            .is_some_and(|(it, new)| it.is_of(new))
        {
            Build::empty(&tree).pair_with(
                &self.pool.site.repo,
                self.dependencies.as_ref(),
                &mut update,
            )?;
        }
        let spare = |found: &Found| match found {
            _ if !has_caches
                || installed.as_ref().is_some_and(|it| it.paths.contains(&found.path)) =>
            {
                Spare::No
            }
            _ if with.extras.keeps(found) => Spare::IfIgnored,
            _ if with.extras.keeps_inside(found) => Spare::LookInside,
            _ => Spare::No,
        };
        self.fill(commit, update, BTreeSet::new(), &spare, &is_tools_cache, with)?;
        if !has_caches {
            self.copy_builds(with.extras.builds(), self.dir(), with)?;
        }
        self.copy_included(&tree, with)
    }

    /// Makes a slot hold `commit` and the included files, and no more.
    pub(super) fn fill_bare(&mut self, commit: &CommitId, with: &Preparation<'_>) -> Result<()> {
        self.owner.unsaved = None;
        self.save_owner()?;
        for folder in [self.tmp(), self.cache(), self.packages()] {
            fs::remove_all(&folder).and_then(|()| fs::own_dir(&folder))?;
        }
        self.bring_to(commit, Update::default(), &|_| Spare::No, with)?;
        let tree = self.note_visible(commit, with)?;
        self.copy_included(&tree, with)
    }

    /// Brings the files to `commit` and puts the dependencies right. Of all else, the paths in `stays`
    /// are left, what `spare` picks, and inside the dependencies what `is_cache` picks.
    fn fill(
        &mut self,
        commit: &CommitId,
        mut update: Update,
        mut stays: BTreeSet<RepoPath>,
        spare: &dyn Fn(&Found) -> Spare,
        is_cache: &(dyn Fn(&RepoPath) -> bool + Sync),
        with: &Preparation<'_>,
    ) -> Result<()> {
        let dependencies = self.dependencies.clone();
        let installed = Installed::load(self.dir())
            .filter(|it| dependencies.as_ref().is_some_and(|new| it.is_of(new)));
        match &installed {
            Some(installed) => stays.extend(installed.paths.iter().cloned()),
            None => Installed::forget(self.dir())?,
        }
        let spare = |found: &Found| match spare(found) {
            _ if stays.contains(&found.path) => Spare::Yes,
            Spare::No if found.path.holds_any(&stays) => Spare::LookInside,
            verdict => verdict,
        };
        let seeds = std::mem::take(&mut update.seeds);
        self.bring_to(commit, update, &spare, with)?;

        let Some(dependencies) = &dependencies else { return Ok(()) };
        let seen_at = self.seen_at();
        let installed = installed.unwrap_or_else(|| Installed::none_of(dependencies));
        installed.restore(dependencies, (self.dir(), &seen_at), is_cache, with.cancel)?;
        for seed in &seeds {
            let rules = dependencies.copy_rules(seed, &seen_at, with.cancel);
            copy_over(&dependencies.builds(), self.dir(), seed, &rules)?;
        }
        Ok(())
    }

    /// Brings the files to `commit`, and writes those again that the `update` asks for.
    pub(super) fn bring_to(
        &mut self,
        commit: &CommitId,
        update: Update,
        spare: &dyn Fn(&Found) -> Spare,
        with: &Preparation<'_>,
    ) -> Result<()> {
        let tree = self.note_visible(commit, with)?;
        let stale = update.stale_in(&self.pool.site.repo, &tree, &[self.dir().to_owned()])?;
        self.mirror.sync_renewing(&tree, &stale, spare, with.events, with.cancel)?;
        self.register(commit)
    }

    /// Notes the build cache that gates have left in the slot. It stays there until the next lease.
    pub(super) fn note_caches(
        &mut self,
        mut build: Build,
        awaited_by: Option<&RunId>,
        with: &Preparation<'_>,
    ) -> Result<RunId> {
        let found = self.find_caches(&mut build, with)?;
        build.keep_only(|folder| found.contains(folder));
        let newest = Contents::at(self.dir(), &found, &|_| false)?.settle_times(self.dir())?;
        build.newest = build.newest.max(newest);
        let id = RunId::random();
        self.owner.unsaved =
            Some(Unsaved { id: id.clone(), build, awaited_by: awaited_by.cloned() });
        Ok(id)
    }

    /// Lets the owner delete all that commands have left in the slot.
    pub(super) fn open_up(&self) {
        let Ok(top) = Dir::open(self.path()) else { return };
        // A link may have taken the place of a folder on the way.
        let is_there = |it: &&Found| top.stat_path(&it.path).is_ok_and(|it| it.is_some());
        let others = self.mirror.last_scan().others.iter().filter(is_there);
        let others = others.map(|it| self.path().join(it.path.as_path()));
        for folder in others.chain([self.cache(), self.tmp(), self.packages()]) {
            fs::open_up(&folder);
        }
    }

    /// Empties the scratch folders, and returns whether the caches stay. They go if the slot is now to be
    /// seen at another path: a build tool would take a program with the old path built into it for up to date.
    fn clear_scratch(&mut self, is_mounted: bool, with: &Preparation<'_>) -> Result<bool> {
        let repo = &self.pool.site.repo;
        let keep = &with.extras.settings.keep;
        self.owner.seen_at = is_mounted.then(|| RepoPath::from_path(&repo.work_tree));
        let key =
            key_of(&(self.pool.generation(), &self.owner.seen_at, keep, repo.conversion_key()));
        let has_caches = self.owner.caches_key == key;
        if !has_caches {
            Saved::forget(self.dir()).and_then(|()| Installed::forget(self.dir()))?;
            self.owner.unsaved = None;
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

    fn start_saved(&self, with: &Preparation<'_>) -> Result<Saved> {
        Saved::start(self.dir(), |dir| {
            let mut build = Build::empty(&with.visible(&self.pool.site.repo, &with.own.tree)?);
            build.folders = self.copy_users_builds(dir, with)?;
            Ok(build)
        })
    }

    fn copy_included(&self, tree: &TreeId, with: &Preparation<'_>) -> Result<()> {
        with.extras
            .copy_included(&with.extras.included_beside(&self.pool.site.repo, tree)?, self.path())
    }

    /// Starts a build cache in `dir`, which is laid out as a slot is, from the checkout's own builds, and
    /// lists its folders. Nothing tells which tree they were built from, so it takes only those of a
    /// tool that can tell for itself.
    pub(super) fn copy_users_builds(
        &self,
        dir: &Path,
        with: &Preparation<'_>,
    ) -> Result<BTreeSet<RepoPath>> {
        let checkout = [self.pool.site.repo.work_tree.clone()];
        let mut builds = with.extras.builds().to_vec();
        builds.retain(|it| self.pool.may_copy_users_builds() && tracks_everything(&checkout, it));
        let copied = self.copy_builds(&builds, dir, with)?;
        let top = Dir::open(dir)?;
        for program in copied.iter().flat_map(|it| cargo_programs(&[dir.to_owned()], it)) {
            top.remove_path(&program)?;
        }
        Ok(copied)
    }

    /// The copies are dated before every source.
    fn copy_builds(
        &self,
        builds: &[RepoPath],
        dir: &Path,
        with: &Preparation<'_>,
    ) -> Result<BTreeSet<RepoPath>> {
        let places = (&*dir.join("tree"), &*self.seen_at());
        let not_after = worktree::before(self.owner.birth);
        let mut copied = BTreeSet::new();
        for path in builds {
            if with.extras.copy_cache(path, places, not_after, with.events, with.cancel)? {
                copied.insert(in_slot(path));
            }
        }
        Ok(copied)
    }
}
