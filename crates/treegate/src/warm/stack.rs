//! The layers that turn a base into one tree with its build cache.
//!
//! No layer ever changes, so a job can go on with its stack whatever others do. A stack moves on by
//! getting new layers, and small ones are then merged into a new one that shares their files. Each
//! has over twice the names of those above it, so there are only ever a few.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Build, Dependencies, Update, Value};
use crate::error::Result;
use crate::fs::{self, Dir, Time};
use crate::git::Repo;
use crate::ids::{RunId, TreeId};
use crate::path::RepoPath;
use crate::snapshot::{Contents, Tally, write_layer};

/// A layer with no more names than this is always merged with those above it.
const FEW_NAMES: u64 = 200;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub build: Build,
    /// Each list has the top layer first.
    included: Vec<Layer>,
    /// The files that have changed since the base was prepared. They have the times that the build saw.
    sources: Vec<Layer>,
    /// They lie beneath the base, so that no cache can stand in for a source.
    caches: Vec<Layer>,
    /// The base's folder.
    #[serde(skip)]
    base: PathBuf,
}

/// A folder that is laid out as a slot is, with `tree` and `cache` in it.
#[derive(Clone, Serialize, Deserialize)]
struct Layer {
    id: RunId,
    tally: Tally,
    #[serde(skip)]
    _hold: Option<Value>,
}

/// Where the base in the folder `base` has its layers.
fn store(base: &Path) -> PathBuf {
    base.join("stack")
}

impl Stack {
    /// No layers, on the base in the folder `base`, which holds `tree`.
    pub fn empty(base: &Path, tree: &TreeId) -> Self {
        let [included, sources, caches] = Default::default();
        Self { build: Build::empty(tree), included, sources, caches, base: base.to_owned() }
    }

    /// Keeps the layers of a stack that was read from the folder `base` from going.
    pub fn held(mut self, base: &Path) -> Result<Self> {
        self.base = base.to_owned();
        for layer in [&mut self.included, &mut self.sources, &mut self.caches].into_iter().flatten()
        {
            layer._hold = Some(Value::hold(&store(base), &layer.id)?);
        }
        Ok(self)
    }

    pub fn ids(&self) -> Vec<RunId> {
        self.layers().map(|it| it.id.clone()).collect()
    }

    /// How much its build cache holds.
    pub fn weight(&self) -> Tally {
        let sum = |part: fn(&Tally) -> u64| self.caches.iter().map(|it| part(&it.tally)).sum();
        Tally { names: sum(|it| it.names), bytes: sum(|it| it.bytes) }
    }

    /// Whether all of its layers are there. With `in_full`, that goes for each of their files.
    pub fn is_whole(&self, in_full: bool) -> bool {
        self.layers().all(|layer| match self.dir(layer) {
            dir if in_full => Contents::of(&dir).is_ok_and(|it| it.tally() == layer.tally),
            dir => ["tree", "cache"].iter().all(|part| Dir::open(&dir.join(part)).is_ok()),
        })
    }

    /// The layers of the worktree, the top one first, with the folder of any `dependencies` among them.
    pub fn tree_folders(&self, dependencies: Option<PathBuf>) -> Vec<PathBuf> {
        let trees = |dirs: Vec<PathBuf>| dirs.into_iter().map(|it| it.join("tree"));
        let above = trees(self.dirs(&self.included)).chain(dependencies);
        above.chain(trees([self.source_dirs(), self.cache_dirs()].concat())).collect()
    }

    /// The layers of the cache folder, the top one first.
    pub fn cache_folders(&self) -> Vec<PathBuf> {
        let folders = self.cache_dirs().into_iter().map(|it| it.join("cache"));
        folders
            .filter(|_| self.build.folders.iter().any(|it| it.is_within(&RepoPath::new("cache"))))
            .collect()
    }

    /// The layers of the sources, down to the base.
    fn source_dirs(&self) -> Vec<PathBuf> {
        [self.dirs(&self.sources), vec![self.base.clone()]].concat()
    }

    fn cache_dirs(&self) -> Vec<PathBuf> {
        self.dirs(&self.caches)
    }

    /// Changes what is known of the build cache, and hides the folders that `change` drops from it.
    pub fn change_build<T>(&mut self, change: impl FnOnce(&mut Build) -> Result<T>) -> Result<T> {
        let before = self.build.folders.clone();
        let result = change(&mut self.build)?;
        self.hide(&before).map(|()| result)
    }

    pub fn drop_cache(&mut self) {
        self.build.keep_only(|_| false);
        self.caches.clear();
    }

    /// Adds the sources of its build's tree that differ from those of the tree that it has `shown`
    /// so far, and those that the `update` names.
    pub fn add_sources(&mut self, repo: &Repo, shown: &TreeId, update: Update) -> Result<()> {
        let tree = &self.build.tree;
        let stale = update.stale_in(repo, tree, &self.source_dirs())?;
        if shown != tree || !stale.is_empty() {
            let write = |dir: &Path| {
                write_layer(repo, &dir.join("tree"), [shown, tree], &stale, &dir.join("index"))
            };
            let (layer, _) = self.new_layer(write)?;
            self.sources.insert(0, layer);
        }
        Ok(())
    }

    /// Makes its build cache the one for `tree`.
    pub fn move_build_to(&mut self, repo: &Repo, tree: &TreeId) -> Result<Update> {
        let caches = self.cache_dirs();
        let update = self.change_build(|build| build.move_to(repo, tree, &caches))?;
        self.white_out(&update.outputs).map(|()| update)
    }

    /// The same, and it waits until that tree's sources may be written.
    pub fn move_build_and_wait(&mut self, repo: &Repo, tree: &TreeId) -> Result<Update> {
        let update = self.move_build_to(repo, tree)?;
        self.change_build(|build| {
            build.wait_for(&update);
            Ok(update)
        })
    }

    /// Starts these folders of the build cache from the builds of the `dependencies`, whose files they share.
    pub fn plant(&mut self, dependencies: &Dependencies, seeds: BTreeSet<RepoPath>) -> Result<()> {
        let link = |dir: &Path| {
            for seed in &seeds {
                Dir::open(dir)?.descend_creating(seed)?;
                let from = dependencies.builds().join(seed.as_path());
                fs::merge_layers(&[from], &[], &dir.join(seed.as_path()))?;
            }
            Ok(())
        };
        if !seeds.is_empty() {
            self.add_cache(link)?;
        }
        self.build.of_dependencies.extend(seeds.iter().cloned());
        self.build.folders.extend(seeds);
        Ok(())
    }

    /// Starts the build cache with the folders that `copy` puts in the folder that it is given, and
    /// lists. They must be older than every source.
    pub fn start_cache(
        &mut self,
        copy: impl FnOnce(&Path) -> Result<BTreeSet<RepoPath>>,
    ) -> Result<()> {
        let mut folders = BTreeSet::new();
        let (layer, _) = self.new_layer(|dir| copy(dir).map(|copied| folders = copied))?;
        self.caches.extend((!folders.is_empty()).then_some(layer));
        self.build.folders = folders;
        Ok(())
    }

    /// The layers in the folder of a `base` that nobody holds, apart from those of the `shared` stack.
    pub fn free_layers(base: &Path, shared: Option<&Self>) -> Vec<PathBuf> {
        let shared = shared.map(Self::ids).unwrap_or_default();
        let mut free = Value::all(&store(base));
        free.retain(|dir| {
            !shared.iter().any(|id| dir.ends_with(id.as_str())) && !Value::is_held(dir)
        });
        free
    }

    /// Drops the layers of the sources, for when the base itself is brought to its build's tree.
    /// Returns the files that they had.
    pub fn take_sources(&mut self) -> Result<BTreeSet<RepoPath>> {
        let mut files = BTreeSet::new();
        for layer in std::mem::take(&mut self.sources) {
            let contents = Contents::of(&self.dir(&layer).join("tree"))?.0.into_iter();
            files.extend(contents.filter(|it| it.stat.is_blob()).map(|it| it.path));
        }
        Ok(files)
    }

    /// Replaces the included files by those that `copy` puts in the worktree that it is given.
    pub fn set_included(&mut self, copy: Option<impl FnOnce(&Path) -> Result<()>>) -> Result<()> {
        let layer = copy.map(|copy| self.new_layer(|dir| copy(&dir.join("tree")))).transpose()?;
        self.included = layer.into_iter().map(|(layer, _)| layer).collect();
        Ok(())
    }

    /// Adds what `fill` puts in the folder that it is given to the build cache.
    pub fn add_cache(&mut self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (layer, newest) = self.new_layer(fill)?;
        self.build.newest = self.build.newest.max(newest);
        self.caches.insert(0, layer);
        Ok(())
    }

    pub fn merge_small_layers(&mut self) -> Result<()> {
        self.sources = self.merged(&self.sources, std::slice::from_ref(&self.base))?;
        self.caches = self.merged(&self.caches, &[])?;
        Ok(())
    }

    /// Hides those of the folders that the cache had `before` which it no longer has.
    fn hide(&mut self, before: &BTreeSet<RepoPath>) -> Result<()> {
        let kept: BTreeSet<_> = self.build.folders.intersection(before).cloned().collect();
        if kept.is_empty() {
            self.caches.clear();
            return Ok(());
        }
        // The folders on the way to a cache must go with it: to Python, even an empty one is a package.
        let outermost = |folder: &RepoPath| {
            let is_only_for_it = |it: &RepoPath| !it.parent().is_root() && !it.holds_any(&kept);
            folder.ancestors().take_while(is_only_for_it).last().unwrap_or(folder.clone())
        };
        let layers = self.cache_dirs();
        let mut gone: BTreeSet<_> = before.difference(&kept).map(outermost).collect();
        gone.retain(|path| fs::find_in(&layers, path).is_some());
        self.white_out(&gone)
    }

    fn white_out(&mut self, gone: &BTreeSet<RepoPath>) -> Result<()> {
        if !gone.is_empty() {
            let hide =
                |dir: &Path| gone.iter().try_for_each(|it| fs::white_out(&Dir::open(dir)?, it));
            let (layer, _) = self.new_layer(hide)?;
            self.caches.insert(0, layer);
        }
        Ok(())
    }

    fn merged(&self, layers: &[Layer], bottom: &[PathBuf]) -> Result<Vec<Layer>> {
        let mut count = 0;
        let mut names = 0;
        while let Some(next) =
            layers.get(count).filter(|it| count == 0 || it.tally.names <= 2 * names + FEW_NAMES)
        {
            names += next.tally.names;
            count += 1;
        }
        if count < 2 {
            return Ok(layers.to_vec());
        }
        let (small, large) = layers.split_at(count);
        let beneath = [&self.dirs(large), bottom].concat();
        let merge = |dir: &Path| {
            ["tree", "cache"].iter().try_for_each(|part| {
                let parts = |dirs: &[PathBuf]| fs::merged_at(dirs, &RepoPath::new(part));
                fs::merge_layers(&parts(&self.dirs(small)), &parts(&beneath), &dir.join(part))
            })
        };
        Ok([&[self.new_layer(merge)?.0], large].concat())
    }

    /// Returns it with the time of the newest thing that `fill` has put there.
    fn new_layer(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<(Layer, Time)> {
        let value = Value::create(&store(&self.base))?;
        ["tree", "cache"].iter().try_for_each(|part| fs::own_dir(&value.dir.join(part)))?;
        fill(&value.dir)?;
        let contents = Contents::of(&value.dir)?;
        let newest = contents.settle_times(&value.dir)?;
        Ok((Layer { id: value.id.clone(), tally: contents.tally(), _hold: Some(value) }, newest))
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.included.iter().chain(&self.sources).chain(&self.caches)
    }

    fn dirs(&self, layers: &[Layer]) -> Vec<PathBuf> {
        layers.iter().map(|layer| self.dir(layer)).collect()
    }

    fn dir(&self, layer: &Layer) -> PathBuf {
        store(&self.base).join(layer.id.as_str())
    }
}
