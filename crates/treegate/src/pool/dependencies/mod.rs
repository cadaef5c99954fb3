//! Dependencies: what `setup` has made, and the copies of the checkout's `node_modules`.
//!
//! They are a value. Each is made from nothing, serves the trees that have the same inputs, and is
//! never changed. A layered slot has it as a layer, and a plain one gets a copy.

mod inputs;
mod make;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::value::{Checked, Value};
use super::{Pool, Preparation};
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::fs::{self, CopyRules, Lock, Time};
use crate::ids::{CommitId, RunId, TreeId, key_of};
use crate::path::RepoPath;
use crate::sandbox::Packages;
use crate::snapshot::{Contents, Tally};
use inputs::Inputs;

/// So many values from the user's files are kept, and as many from steps' files. That covers going
/// back and forth between a few branches.
const MAX_VALUES: usize = 4;

/// The parts of a value's folder. Each is laid out as a slot is, with the worktree in `tree`.
const FILES: &str = "files";
const BUILDS: &str = "builds";
const PACKAGES: &str = "packages";

#[derive(Clone)]
pub(super) struct Dependencies {
    value: Value,
    pub record: Arc<Record>,
}

/// It is written last, and vouches for the files.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// Stands for all that went into it, apart from the files.
    key: String,
    /// False if a step's code has had a say in it.
    is_users: bool,
    inputs: Inputs,
    /// The tree that it was made from, and the digests of the included files.
    pub tree: TreeId,
    included: Vec<(RepoPath, String)>,
    /// The path at which `setup` saw that tree.
    seen_at: RepoPath,
    /// The outermost files and folders.
    pub paths: BTreeSet<RepoPath>,
    /// The folders of build tools, such as Cargo's `target`. They are not among `paths`: a build
    /// cache starts from them.
    pub builds: BTreeSet<RepoPath>,
    pub packages: Packages,
    pub began: Time,
    /// The times of its oldest and its newest file.
    pub oldest: Option<Time>,
    pub newest: Time,
    tally: Tally,
}

/// What changes with use. The time of its file is that of the last use.
#[derive(Serialize, Deserialize)]
struct Use {
    /// The latest tree of the user's that has the same inputs. A new tree differs least from that.
    tree: TreeId,
    checked: Checked,
}

/// What one slot's dependencies are to be made with.
struct Recipe<'a> {
    pool: &'a Pool,
    run: &'a RunId,
    key: String,
    /// The checkout's `node_modules` folders that are copied.
    copied: Vec<RepoPath>,
    port: Option<u16>,
    with: &'a Preparation<'a>,
}

impl Pool {
    /// The dependencies of `commit`, which are made if need be. It is `None` if the project has none.
    /// `port` is the slot's, if `setup` asks for that.
    pub(super) fn dependencies(
        &self,
        run: &RunId,
        commit: &CommitId,
        port: Option<u16>,
        with: &Preparation<'_>,
    ) -> Result<Option<Dependencies>> {
        let repo = &self.site.repo;
        let settings = &with.extras.settings;
        let tree = repo.tree_of(commit)?;
        let copied = with.extras.installs_for_slot(repo, &tree, with.events)?;
        if settings.setup.is_none() && copied.is_empty() {
            return Ok(None);
        }
        let command = (&settings.setup, &settings.setup_inputs, &settings.keep, port);
        let place = (&repo.work_tree, &with.cone, with.fence.map(|it| it.can_mount()));
        let key = key_of(&(self.generation(), command, place, with.extras.install_marks(&copied)?));
        Recipe { pool: self, run, key, copied, port, with }.find_or_make(commit, &tree).map(Some)
    }

    /// The folder of each value, with the time of its last use.
    pub(super) fn stored_dependencies(&self) -> Vec<(PathBuf, SystemTime)> {
        let last_use = |dir: &Path| dir.join("use.json").metadata()?.modified();
        let dirs = Value::all(&self.dependency_store()).into_iter();
        let mut all: Vec<_> =
            dirs.map(|it| (it.clone(), last_use(&it).unwrap_or(SystemTime::UNIX_EPOCH))).collect();
        all.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        all
    }

    /// Removes what a failed `setup` has left, and the values that have not been used for longest.
    fn drop_old_dependencies(&self) -> Result<()> {
        let mut counts = BTreeMap::new();
        for (dir, _) in self.stored_dependencies() {
            let kind = Record::at(&dir).map(|it| it.is_users);
            let count = counts.entry(kind).or_insert(0);
            *count += 1;
            // One that is finished just now is held until it has its record.
            if *count > MAX_VALUES
                || kind.is_none() && !Value::is_held(&dir) && Record::at(&dir).is_none()
            {
                Value::remove(&dir, &self.trash())?;
            }
        }
        Ok(())
    }

    fn dependency_store(&self) -> PathBuf {
        self.root.join("setups")
    }
}

impl Recipe<'_> {
    /// What the user's own files give comes first. Only if the tree has other inputs does `setup`
    /// run on a step's files, and it is then confined.
    fn find_or_make(&self, commit: &CommitId, tree: &TreeId) -> Result<Dependencies> {
        let repo = &self.pool.site.repo;
        let own = &self.with.own;
        if let Some(found) = self.find(tree, true)? {
            return Ok(found);
        }
        if !Inputs::Named.differ(repo, [&own.tree, tree], &[], &self.with.extras.settings)? {
            match self.make_users() {
                Ok(made) if own.tree == *tree || made.serves(tree, self)? => return Ok(made),
                Ok(_) => {}
                // The step may have mended it.
                Err(Error::SetupFailed { .. }) if own.tree != *tree => {}
                Err(error) => return Err(error),
            }
        }
        self.find(tree, false)?.map_or_else(|| self.make(commit, false), Ok)
    }

    fn make_users(&self) -> Result<Dependencies> {
        let Preparation { own, cancel, .. } = self.with;
        // A few names for all keys, so that lock files do not pile up.
        let lock = self.pool.site.lock_path(&format!("setup-{}", &self.key[..1]));
        let _one_at_a_time = Lock::acquire_unless(&lock, &mut || cancel.check())?;
        match self.find(&own.tree, true)? {
            Some(found) => Ok(found),
            None => self.make(&own.commit(&self.pool.site.repo)?, true),
        }
    }

    fn find(&self, tree: &TreeId, is_users: bool) -> Result<Option<Dependencies>> {
        let store = self.pool.dependency_store();
        let key = self.key_for(is_users);
        for (dir, _) in self.pool.stored_dependencies() {
            let id = dir.file_name().and_then(|it| RunId::parse(it.to_str()?));
            let record = Record::at(&dir).filter(|it| it.key == key && it.is_users == is_users);
            let Some((id, record)) = id.zip(record) else { continue };
            let found = Dependencies { value: Value::hold(&store, &id)?, record: record.into() };
            if found.serves(tree, self)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// What a step's `setup` has downloaded can be shown only by the sandbox that it ran in.
    fn key_for(&self, is_users: bool) -> String {
        match is_users {
            true => self.key.clone(),
            false => {
                key_of(&(&self.key, self.with.sandbox.map(|it| it.name()), self.with.settings))
            }
        }
    }
}

impl Record {
    fn at(dir: &Path) -> Option<Self> {
        fs::read_json(&dir.join("record.json"))
    }
}

impl Dependencies {
    pub fn id(&self) -> &RunId {
        &self.value.id
    }

    /// Whether it has any file in the worktree. A `setup` such as `cargo fetch` leaves none.
    pub fn has_files(&self) -> bool {
        !(self.record.paths.is_empty() && self.record.builds.is_empty())
    }

    /// Whether it is right as it is for commands that find their slot at `root`.
    pub fn suits(&self, root: &Path) -> bool {
        !self.has_files() || self.record.seen_at.as_path() == root
    }

    /// The worktree's files.
    pub fn files(&self) -> PathBuf {
        self.value.dir.join(FILES).join("tree")
    }

    /// The folder that has the `builds` in its `tree`.
    pub fn builds(&self) -> PathBuf {
        self.value.dir.join(BUILDS)
    }

    /// What a confined `setup` has downloaded.
    pub fn packages(&self) -> PathBuf {
        self.value.dir.join(PACKAGES)
    }

    /// How to copy what it has at `path`, for commands that find their slot at `root`.
    pub fn copy_rules<'a>(
        &'a self,
        path: &RepoPath,
        root: &'a Path,
        cancel: &'a CancelToken,
    ) -> CopyRules<'a> {
        let made_at = self.record.seen_at.as_path();
        let is_installation = |it: RepoPath| fs::is_installation(&self.files().join(it.as_path()));
        // A short path, such as /app, also turns up in packages with another meaning.
        let rewrites_all = made_at.components().count() > 3
            || !path.ancestors().chain([path.clone()]).any(is_installation);
        CopyRules { moves: (made_at, root), rewrites_all, ..CopyRules::exact(cancel) }
    }

    /// Keeps it from being found again. Those who hold it go on with it.
    pub fn retire(&self) -> Result<()> {
        fs::remove_file(&self.value.dir.join("record.json"))
    }

    /// Whether it is whole, and is what `setup` would make of `tree`. If so, it counts as used.
    fn serves(&self, tree: &TreeId, recipe: &Recipe<'_>) -> Result<bool> {
        let repo = &recipe.pool.site.repo;
        let Preparation { extras, own, .. } = recipe.with;
        let last = fs::read_json::<Use>(&self.value.dir.join("use.json"));
        let (known, checked) = match last {
            Some(Use { tree, checked }) => (tree, Some(checked).filter(|it| !it.is_due())),
            None => (self.record.tree.clone(), None),
        };
        // `git gc` may have taken that tree.
        if !repo.has_object(&known.0)? || !self.has_inputs_of([&known, tree], repo, extras)? {
            return Ok(false);
        }
        if checked.is_none() && !self.tally().is_ok_and(|it| it == self.record.tally) {
            return self.retire().map(|()| false);
        }
        let tree = if *tree == own.tree { tree.clone() } else { known };
        self.note_use(Use { tree, checked: checked.unwrap_or_else(Checked::now) });
        Ok(true)
    }

    fn has_inputs_of(
        &self,
        trees: [&TreeId; 2],
        repo: &crate::git::Repo,
        extras: &crate::worktree::WorktreeExtras,
    ) -> Result<bool> {
        let Record { inputs, included, paths, builds, .. } = &*self.record;
        let made: Vec<_> = paths.iter().chain(builds).collect();
        Ok(!inputs.differ(repo, trees, &made, &extras.settings)?
            && !inputs
                .differ_in_included([included, extras.included_digests()], &extras.settings)?)
    }

    fn note_use(&self, last: Use) {
        // Nobody holds a lock for it, and a reader that finds it damaged does without it.
        let file = self.value.dir.join("use.json");
        let _ = serde_json::to_vec(&last).map(|json| std::fs::write(file, json));
    }

    fn tally(&self) -> Result<Tally> {
        contents(&self.value.dir).map(|it| it.tally())
    }
}

fn contents(dir: &Path) -> Result<Contents> {
    Contents::at(dir, &[FILES, BUILDS, PACKAGES].map(RepoPath::new), &|_| false)
}
