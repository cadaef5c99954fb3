//! Bases: prepared folders that layered slots share.
//!
//! A base is a slot in which nothing runs, with a stack of small layers on it. Each has a `tree`
//! and a `cache` folder. A job holds a shared lock on the layer that was on top when it began, and
//! nothing from there down changes until it ends. So the base moves forward by getting a new top
//! layer, and a layer is merged into the one beneath it when no job has either.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::slot::Slot;
use super::{Pool, Preparation, Role};
use crate::error::{Context, Result};
use crate::fs::{self, Lock};
use crate::git::Repo;
use crate::ids::{RunId, TreeId, key_of};
use crate::snapshot::{Placed, write_layer};

/// The two folders of a layer.
pub(super) const PARTS: [&str; 2] = ["tree", "cache"];
/// With so many layers, a base stays where it is until some are merged.
const MAX_LAYERS: usize = 32;
/// A base moves forward before it gives a job a delta of more files than this.
const MAX_DELTA: usize = 32;
/// An idle base is prepared again when so many files differ from those in its index.
const MAX_DRIFT: usize = 4000;

/// And after this long, so that files which a cache cleaner has taken are noticed.
const MAX_AGE: Duration = Duration::from_secs(60 * 60);

/// The state of a base. While its file is missing, nothing is known of the base's caches.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stack {
    /// Stands for all that went into it but the tree.
    key: String,
    /// The tree that it was prepared with, which its index has.
    pub prepared: TreeId,
    prepared_at: SystemTime,
    pub placed: Placed,
    /// True if `setup` builds from the sources, so that its result holds for one tree only.
    pub is_built: bool,
    /// The lowest first, each with the tree that it shows.
    layers: Vec<(RunId, TreeId)>,
}

/// A job's hold on a base.
pub(super) struct BaseInUse {
    slot: Slot,
    pub stack: Stack,
    lock: Option<Lock>,
}

impl Stack {
    pub fn tree(&self) -> &TreeId {
        self.layers.last().map_or(&self.prepared, |(_, tree)| tree)
    }

    fn top(&self) -> Option<&RunId> {
        self.layers.last().map(|(id, _)| id)
    }
}

impl Pool {
    /// A base that is close to the user's own files, for a job on the `wanted` tree. One is
    /// prepared if there is none.
    pub(super) fn use_base(
        &self,
        run: &RunId,
        wanted: &TreeId,
        with: &Preparation<'_>,
    ) -> Result<BaseInUse> {
        let repo = &self.site.repo;
        let tree = with.visible(repo, &with.own.tree)?;
        // After a restart, the files that a power cut may have taken are looked for.
        let key = key_of(&(
            with.extras.fingerprint()?,
            repo.conversion_key(),
            &repo.work_tree,
            fs::boot_id(),
        ));
        let own_bases =
            || self.slots().into_iter().filter(|it| it.role == Role::Base && self.suits(it));
        let find = || {
            let mut bases = own_bases().filter(|it| it.stack().is_some_and(|it| it.key == key));
            bases
                .find_map(|slot| self.join_base(slot, &key, [&tree, wanted], with).transpose())
                .transpose()
        };
        if let Some(base) = find()? {
            return Ok(base);
        }
        let _one_at_a_time =
            Lock::acquire_unless(&self.site.lock_path("bases"), &mut || with.cancel.check())?;
        if let Some(base) = find()? {
            return Ok(base);
        }
        let mut slots = own_bases().chain((0..).map(|number| Slot::new(self, Role::Base, number)));
        loop {
            let Some(slot) = slots.find(|slot| self.suits(slot) && !slot.is_in_use()) else {
                continue;
            };
            let lock = Lock::acquire_unless(&slot.lock_path, &mut || with.cancel.check())?;
            let (base, stack) = (slot.clone(), slot.stack());
            let Some(mut lease) = (!slot.is_in_use())
                .then(|| self.lease_with(slot, lock, run))
                .transpose()?
                .flatten()
            else {
                continue;
            };
            match stack.map(|stack| base.merge_free_layers(stack)) {
                Some(Ok(stack)) if stack.layers.len() == 1 => {}
                _ => lease.forget_caches(with)?,
            }
            fs::remove_file(&base.stack_file())
                .and_then(|()| fs::remove_all(&base.dir.join("layers")))?;
            let placed = lease.prepare(&with.own.commit(repo)?, with)?;
            let layers = vec![(RunId::random(), tree.clone())];
            let stack = Stack {
                key,
                prepared: tree,
                prepared_at: SystemTime::now(),
                placed,
                is_built: lease.is_built(),
                layers,
            };
            // The hold is taken before the lease ends, which could otherwise evict the base.
            return base.save(&stack).and_then(|()| base.hold(stack));
        }
    }

    /// `None` if the base cannot be brought to `tree` by a layer.
    fn join_base(
        &self,
        slot: Slot,
        key: &str,
        [tree, wanted]: [&TreeId; 2],
        with: &Preparation<'_>,
    ) -> Result<Option<BaseInUse>> {
        let repo = &self.site.repo;
        let _lock = Lock::acquire_unless(&slot.lock_path, &mut || with.cancel.check())?;
        let Some(mut stack) = slot.stack().filter(|it| it.key == key && slot.is_whole(it)) else {
            return Ok(None);
        };
        // `git gc` may have taken either tree.
        let Ok((delta, drift)) = repo
            .diff(Some(stack.tree()), tree)
            .and_then(|it| Ok((it, repo.diff(Some(&stack.prepared), tree)?)))
        else {
            return Ok(None);
        };
        let is_old =
            drift.len() > MAX_DRIFT || !stack.prepared_at.elapsed().is_ok_and(|age| age < MAX_AGE);
        if !with.fits_in_a_layer(&delta)? || is_old && !slot.is_in_use() {
            return Ok(None);
        }
        let is_far =
            delta.len() > MAX_DELTA && repo.diff(Some(stack.tree()), wanted)?.len() > MAX_DELTA;
        if is_far {
            stack = slot.advance(repo, stack, tree)?;
        }
        slot.hold(stack).map(Some)
    }
}

impl BaseInUse {
    /// One of the [`PARTS`] of each layer, the top one first.
    pub fn folders(&self, part: &str) -> Vec<PathBuf> {
        self.slot.folders(&self.stack, self.stack.layers.len(), part)
    }

    pub fn dir(&self) -> &Path {
        &self.slot.dir
    }

    /// Moves the base itself to `tree`, unless it has too many layers, and holds it there.
    pub fn advanced(mut self, repo: &Repo, tree: &TreeId) -> Result<Self> {
        let _lock = Lock::acquire(&self.slot.lock_path)?;
        let Some(stack) = self.slot.stack() else { return Ok(self) };
        self.lock = None;
        let stack = self.slot.advance(repo, stack, tree)?;
        self.slot.hold(stack)
    }

    /// Lets go of the base. If it has not moved meanwhile, `layer` becomes its top, showing `tree`.
    pub fn release(mut self, layer: Option<(&Path, &TreeId)>) -> Result<()> {
        let slot = &self.slot;
        let _lock = Lock::acquire(&slot.lock_path)?;
        self.lock = None;
        let Some(stack) = slot.stack() else { return Ok(()) };
        // The pool drops what has not been used for longest.
        let _ = std::fs::File::open(slot.owner_file())
            .and_then(|it| it.set_modified(SystemTime::now()));
        match layer.filter(|_| stack.top() == self.stack.top() && stack.layers.len() < MAX_LAYERS) {
            Some((layer, tree)) => slot.push(stack, layer, tree),
            None => slot.merge_free_layers(stack),
        }
        .map(drop)
    }
}

/// Whoever changes a base holds its slot's lock.
impl Slot {
    /// Whether a job has any layer of this base.
    pub(super) fn is_in_use(&self) -> bool {
        self.role == Role::Base
            && fs::list(&self.dir.join("users")).iter().any(|it| Lock::is_shared(it))
    }

    fn stack(&self) -> Option<Stack> {
        fs::read_json::<Stack>(&self.stack_file()).filter(|stack| !stack.layers.is_empty())
    }

    fn is_whole(&self, stack: &Stack) -> bool {
        let folders = PARTS.iter().flat_map(|part| self.folders(stack, stack.layers.len(), part));
        let is_folder = |it: PathBuf| it.symlink_metadata().is_ok_and(|it| it.is_dir());
        folders.into_iter().all(is_folder)
            && self.dir.join("index").is_file()
            && self.dir.join("tree/.git").is_dir()
    }

    fn hold(self, stack: Stack) -> Result<BaseInUse> {
        fs::own_dir(&self.dir.join("users"))?;
        let lock = stack.top().map(|top| Lock::share(&self.users_file(top))).transpose()?;
        Ok(BaseInUse { slot: self, stack, lock })
    }

    fn advance(&self, repo: &Repo, stack: Stack, tree: &TreeId) -> Result<Stack> {
        if stack.tree() == tree || stack.layers.len() >= MAX_LAYERS {
            return Ok(stack);
        }
        let layer = self.dir.join("next");
        fs::remove_all(&layer).and_then(|()| fs::own_dir(&layer.join("cache")))?;
        write_layer(
            repo,
            &layer.join("tree"),
            [stack.tree(), tree],
            &self.dir.join("scratch-index"),
        )?;
        self.push(stack, &layer, tree)
    }

    fn push(&self, mut stack: Stack, layer: &Path, tree: &TreeId) -> Result<Stack> {
        stack.layers.push((RunId::random(), tree.clone()));
        fs::own_dir(&self.dir.join("layers"))?;
        std::fs::rename(layer, self.layer_dir(&stack, stack.layers.len() - 1)).at("move", layer)?;
        self.save(&stack).and_then(|()| self.merge_free_layers(stack))
    }

    fn merge_free_layers(&self, mut stack: Stack) -> Result<Stack> {
        let is_free = |(id, _): &(RunId, TreeId)| !Lock::is_shared(&self.users_file(id));
        while let [.., lower, upper] = &stack.layers[..]
            && is_free(lower)
            && is_free(upper)
        {
            let (rest, tree) = (stack.layers.len() - 2, upper.1.clone());
            let (from, to) = (self.layer_dir(&stack, rest + 1), self.layer_dir(&stack, rest));
            // If this is cut short, the two layers are forgotten.
            self.save(&Stack { layers: stack.layers[..rest].to_vec(), ..stack.clone() })?;
            for part in PARTS {
                fs::merge_down(
                    &from.join(part),
                    &to.join(part),
                    &self.folders(&stack, rest, part),
                )?;
            }
            fs::remove_all(&from).and_then(|()| fs::remove_file(&self.users_file(&upper.0)))?;
            stack.layers.truncate(rest + 1);
            stack.layers[rest].1 = tree;
            self.save(&stack)?;
        }
        Ok(stack)
    }

    /// One of the [`PARTS`] of each of the lowest `count` layers, the top one first.
    fn folders(&self, stack: &Stack, count: usize, part: &str) -> Vec<PathBuf> {
        (0..count).rev().map(|index| self.layer_dir(stack, index).join(part)).collect()
    }

    fn layer_dir(&self, stack: &Stack, index: usize) -> PathBuf {
        match index {
            0 => self.dir.clone(),
            _ => self.dir.join("layers").join(stack.layers[index].0.as_str()),
        }
    }

    fn save(&self, stack: &Stack) -> Result<()> {
        fs::replace_json(&self.stack_file(), stack)
    }

    fn stack_file(&self) -> PathBuf {
        self.dir.join("stack.json")
    }

    fn users_file(&self, layer: &RunId) -> PathBuf {
        self.dir.join("users").join(layer.as_str())
    }
}
