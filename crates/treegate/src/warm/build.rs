//! A build cache belongs to the tree that it was built from.
//!
//! Before it serves another tree, every source that differs must be written again, later than all
//! of the cache by a whole second. The parts of the cache that no such time can put right are dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::dependencies::Dependencies;
use super::dropped::Dropped;
use super::tools::{cargo_programs, is_recipe, tracks_everything, tracks_its_sources};
use crate::error::Result;
use crate::fs::{self, Time};
use crate::git::{Mode, Repo, ignores_itself};
use crate::ids::{RunId, TreeId};
use crate::path::RepoPath;
use crate::snapshot::{Changed, Contents};

/// What is known of one build cache.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Build {
    pub tree: TreeId,
    /// A key for the included files that it was built with.
    included: String,
    dependencies: Option<RunId>,
    /// Where it is, from a slot's own folder: such as `tree/target` and `cache/go-build`.
    pub folders: BTreeSet<RepoPath>,
    /// Those of `folders` that lie in the dependencies or have started from them, and go when they do.
    pub of_dependencies: BTreeSet<RepoPath>,
    /// Nothing in it, or in its dependencies, is newer.
    pub newest: Time,
    /// The sources that a gate has written to. It may have built from other contents, and put these back.
    pub doubtful: BTreeSet<RepoPath>,
    pub dropped: Dropped,
}

/// What a slot has to do so that a build cache is right for its new files.
#[derive(Default)]
pub(crate) struct Update {
    /// The sources to write again.
    pub stale: BTreeSet<RepoPath>,
    /// The sources to write again if they are older than these times.
    times: BTreeMap<RepoPath, Time>,
    /// Nothing may be written before this time.
    pub not_before: Time,
    /// The folders to take from the dependencies' `builds`.
    pub seeds: BTreeSet<RepoPath>,
    /// The files to remove from the cache.
    pub outputs: BTreeSet<RepoPath>,
}

/// The path of a worktree's file from the slot's own folder.
pub(crate) fn in_slot(path: &RepoPath) -> RepoPath {
    RepoPath::new("tree").join(path.as_bytes())
}

/// The reverse of [`in_slot`].
pub(crate) fn in_tree(path: &RepoPath) -> Option<RepoPath> {
    path.as_bytes().strip_prefix(b"tree/").map(RepoPath::new)
}

impl Build {
    pub fn empty(tree: &TreeId) -> Self {
        Self {
            tree: tree.clone(),
            included: String::new(),
            dependencies: None,
            folders: BTreeSet::new(),
            of_dependencies: BTreeSet::new(),
            newest: Time::default(),
            doubtful: BTreeSet::new(),
            dropped: Dropped::default(),
        }
    }

    /// Makes it the build cache for `tree`. Its files are in these `layers`, the top one first.
    pub fn move_to(&mut self, repo: &Repo, tree: &TreeId, layers: &[PathBuf]) -> Result<Update> {
        let mut changed = Changed::between(repo, &self.tree, tree)?;
        self.tree = tree.clone();
        if !changed.is_complete {
            self.keep_only(|_| false);
        }
        self.drop_displaced(repo, &changed)?;
        if changed.paths().any(is_recipe) {
            self.drop_unless(layers, tracks_everything);
        }
        let has_removed = changed.removed().next().is_some();
        if has_removed {
            self.forget_removed(repo, &mut changed, layers)?;
        }
        if changed.paths().any(|it| it.name() == b".gitignore") {
            let doubtful = self.folders.difference(&self.of_dependencies).cloned().collect();
            let unignored = not_ignored(repo, tree, doubtful, layers)?;
            self.keep_only(|folder| !unignored.contains(folder));
        }
        let mut update = Update::default();
        if has_removed || changed.paths().any(|it| it.name() == b"Cargo.toml") {
            update.outputs =
                self.folders.iter().flat_map(|it| cargo_programs(layers, it)).collect();
        }
        update.stale = changed.files;
        if !(changed.differences.is_empty() && self.doubtful.is_empty()) {
            update.not_before = self.newest.next_second();
        }
        update.stale.append(&mut self.doubtful);
        Ok(update)
    }

    /// Makes it the build cache for these `dependencies`.
    pub fn pair_with(
        &mut self,
        repo: &Repo,
        dependencies: Option<&Dependencies>,
        update: &mut Update,
    ) -> Result<()> {
        let dependencies = dependencies.filter(|it| it.has_files());
        let id = dependencies.map(|it| it.id().clone());
        let are_new = std::mem::replace(&mut self.dependencies, id) != self.dependencies;
        if are_new {
            let of_old = std::mem::take(&mut self.of_dependencies);
            self.keep_only(|folder| !of_old.contains(folder));
        }
        let Some(record) = dependencies.map(|it| &it.record) else { return Ok(()) };
        if are_new {
            // They are sources to the build too, and their times cannot be set.
            let are_newer = record.oldest.is_none_or(|oldest| oldest >= self.newest.next_second());
            let made: Vec<_> = record.paths.iter().chain(&record.builds).map(in_slot).collect();
            self.keep_only(|folder| are_newer && !made.iter().any(|it| overlap(it, folder)));
        }
        update.seeds =
            record.builds.iter().map(in_slot).filter(|it| !self.folders.contains(it)).collect();
        self.folders.extend(update.seeds.iter().cloned());
        self.of_dependencies.extend(update.seeds.iter().cloned());
        if are_new || !update.seeds.is_empty() {
            // What `setup` has built is a build cache too, of the tree that it ran on.
            let changed = Changed::between(repo, &record.tree, &self.tree)?;
            self.newest = self.newest.max(record.newest);
            if !changed.differences.is_empty() {
                update.not_before = self.newest.next_second();
            }
            for path in changed.files {
                update.require(path, record.newest.next_second());
            }
        }
        Ok(())
    }

    /// Makes it the build cache for the included files with this `key`. Returns whether they are new to it.
    pub fn include(&mut self, key: String, update: &mut Update) -> bool {
        let are_new = std::mem::replace(&mut self.included, key) != self.included;
        if are_new {
            update.not_before = update.not_before.max(self.newest.next_second());
        }
        are_new
    }

    /// Waits until whatever is written is newer than the cache, by enough for tools that count whole
    /// seconds. That takes a second at most. If the clock has been set back, the cache goes instead.
    pub fn wait_for(&mut self, update: &Update) {
        if !update.not_before.arrives() {
            self.keep_only(|folder| update.seeds.contains(folder));
            self.newest = Time::now();
        }
    }

    pub fn keep_only(&mut self, is_kept: impl Fn(&RepoPath) -> bool) {
        self.folders.retain(is_kept);
        self.of_dependencies.retain(|folder| self.folders.contains(folder));
        if self.folders.is_empty() {
            self.dropped = Dropped::default();
        }
    }

    /// Drops the folders in these `layers` that may be out of date. One that `stays` may vouch for them.
    fn drop_unless(&mut self, layers: &[PathBuf], stays: fn(&[PathBuf], &RepoPath) -> bool) {
        let (kept, gone): (BTreeSet<_>, _) =
            self.folders.iter().cloned().partition(|folder| stays(layers, folder));
        for path in gone.iter().filter_map(in_tree) {
            self.dropped.note(path, 1);
        }
        self.keep_only(|folder| kept.contains(folder));
    }

    /// A cache goes with the folder that it is in, and gives way to the tree's own files.
    fn drop_displaced(&mut self, repo: &Repo, changed: &Changed) -> Result<()> {
        let mut places = BTreeSet::new();
        for difference in changed.differences.iter().filter(|_| !self.folders.is_empty()) {
            places.insert(in_slot(&match difference.new {
                Some(_) => difference.path.clone(),
                None => repo.outermost_absent(&self.tree, &difference.path)?,
            }));
        }
        self.keep_only(|folder| !folder.is_within_any(&places) && !folder.holds_any(&places));
        Ok(())
    }

    /// Make, `tsc` and `javac` leave the output of a removed source where it is, and go on using it.
    /// So their caches go if one has a file that is named after such a source. They go together, since
    /// one may vouch for what is in another.
    fn forget_removed(
        &mut self,
        repo: &Repo,
        changed: &mut Changed,
        layers: &[PathBuf],
    ) -> Result<()> {
        let stem = |path: &RepoPath| path.name().split_str(".").next().unwrap_or_default().to_vec();
        let stems: BTreeSet<_> = changed.removed().map(stem).filter(|it| !it.is_empty()).collect();
        let suspects: Vec<_> =
            self.folders.iter().filter(|it| !tracks_its_sources(layers, it)).collect();
        if suspects.is_empty() {
            return Ok(());
        }
        let mut has_output = false;
        for layer in layers {
            let files = Contents::at(layer, suspects.iter().copied(), &|_| false)?.0;
            has_output |=
                files.iter().any(|it| it.stat.is_blob() && stems.contains(&stem(&it.path)));
        }
        if has_output || !changed.add_neighbours_of_removed(repo, &self.tree)? {
            self.drop_unless(layers, tracks_its_sources);
        }
        Ok(())
    }
}

impl Update {
    /// Has the source at `path` written again, unless it is as new as `time`.
    pub(super) fn require(&mut self, path: RepoPath, time: Time) {
        let required = self.times.entry(path).or_default();
        *required = time.max(*required);
    }

    /// The files of `tree` that have to be written again, if the sources are now in these `layers`.
    pub fn stale_in(
        mut self,
        repo: &Repo,
        tree: &TreeId,
        layers: &[PathBuf],
    ) -> Result<BTreeSet<RepoPath>> {
        for (path, time) in self.times {
            if fs::find_in(layers, &in_slot(&path)).is_some_and(|(_, it)| it.modified < time) {
                self.stale.insert(path);
            }
        }
        let entries = repo.entries(tree, &self.stale)?.into_iter();
        Ok(entries.filter(|(_, it)| it.mode != Mode::Submodule).map(|(path, _)| path).collect())
    }
}

/// Those of `folders` that git would list as untracked in `tree`. They are in these `layers`.
pub(super) fn not_ignored(
    repo: &Repo,
    tree: &TreeId,
    mut folders: Vec<RepoPath>,
    layers: &[PathBuf],
) -> Result<BTreeSet<RepoPath>> {
    folders.retain(|folder| {
        let rules = fs::find_in(layers, &folder.join(".gitignore"));
        !rules.is_some_and(|(file, _)| file.parent().is_some_and(ignores_itself))
    });
    let folders: Vec<_> = folders.iter().filter_map(in_tree).collect();
    let ignored = repo.ignored_folders(tree, &folders)?;
    Ok(folders.iter().filter(|it| !ignored.contains(it)).map(in_slot).collect())
}

fn overlap(one: &RepoPath, other: &RepoPath) -> bool {
    one.is_within(other) || other.is_within(one)
}
