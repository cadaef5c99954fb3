//! A target's own folder and lock. Reading the tip and landing both need the lock, so nobody sees
//! a landing half-done.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::holder::Holder;
use crate::cancel::CancelToken;
use crate::candidate::Tip;
use crate::error::Result;
use crate::event::Emit;
use crate::fs::{self, Lock};
use crate::git::{Difference, Head, Repo};
use crate::history::Target;
use crate::ids::{RunId, short_name};
use crate::path::RepoPath;
use crate::site::Site;
use crate::snapshot::{CheckoutCache, Snapshot, among, snapshot};

/// After so many seconds of waiting for a lock whose holder is not suspended, the user is told.
const PATIENCE: u32 = 10;

/// There is one for each checkout, and one for each branch that is landed on without a checkout.
#[derive(Clone)]
pub(crate) struct Lane {
    pub site: Arc<Site>,
    pub dir: PathBuf,
    /// The run that uses it, if any.
    run: Option<RunId>,
    pub(super) cancel: CancelToken,
    checkout_cache: Arc<Mutex<CheckoutCache>>,
    /// The holder that the user was last told of.
    announced: Arc<Mutex<Option<Holder>>>,
}

/// A locked lane, with no landing half-done in it.
pub(crate) struct Turn<'a> {
    lane: &'a Lane,
    _lock: Lock,
}

impl std::ops::Deref for Turn<'_> {
    type Target = Lane;

    fn deref(&self) -> &Lane {
        self.lane
    }
}

impl Lane {
    pub fn new(site: &Arc<Site>, target: &Target) -> Result<Self> {
        let name = match target {
            Target::Files | Target::Commit => format!("worktree {}", site.worktree_name()),
            Target::Ref { name, .. } => name.as_str().to_owned(),
        };
        let dir = site.state.join("queues").join(short_name(name.as_bytes()));
        fs::own_dir(&dir)?;
        Ok(Self::at(site, dir))
    }

    pub fn all(site: &Arc<Site>) -> Vec<Self> {
        fs::list(&site.state.join("queues")).into_iter().map(|dir| Self::at(site, dir)).collect()
    }

    fn at(site: &Arc<Site>, dir: PathBuf) -> Self {
        let (cancel, checkout_cache, announced) = Default::default();
        Self { site: site.clone(), dir, run: None, cancel, checkout_cache, announced }
    }

    /// Names `run` to those who wait for its lock, and lets `cancel` end its own wait.
    pub fn used_by(self, run: &RunId, cancel: &CancelToken) -> Self {
        Self { run: Some(run.clone()), cancel: cancel.clone(), ..self }
    }

    /// Shares what is known of the checkout with other runs of this process.
    pub fn remembering(self, checkout_cache: &Arc<Mutex<CheckoutCache>>) -> Self {
        Self { checkout_cache: checkout_cache.clone(), ..self }
    }

    /// Makes the next snapshot examine every file: a change that the watcher cannot see must not stay
    /// hidden from one run to the next. That begins at once, beside the rest of the preparation.
    pub fn look_afresh(&self) {
        self.checkout_cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .look_afresh(self.site.locks());
        let cache = self.checkout_cache.clone();
        let store = self.dir.join("snapshot");
        let repo = self.site.repo.clone();
        let survey =
            move || cache.lock().unwrap_or_else(PoisonError::into_inner).survey(&repo, &store);
        let _ = std::thread::Builder::new().spawn(survey);
    }

    /// Waits for the lock, then finishes or undoes what its last holder left half-done.
    pub fn lock(&self, events: &dyn Emit) -> Result<Turn<'_>> {
        self.lock_unless(&self.cancel, events)
    }

    /// As [`lock`](Self::lock), with another token to end the wait.
    pub fn lock_unless(&self, cancel: &CancelToken, events: &dyn Emit) -> Result<Turn<'_>> {
        let mut seconds = 0;
        let mut each_second = || {
            seconds += 1;
            self.announce_holder(seconds >= PATIENCE, events);
            cancel.check()
        };
        self.enter(Lock::acquire_unless(&self.lock_file(), &mut each_second)?, events)
    }

    pub fn try_lock(&self, events: &dyn Emit) -> Result<Option<Turn<'_>>> {
        Lock::try_acquire(&self.lock_file())?.map(|lock| self.enter(lock, events)).transpose()
    }

    /// Tells the user who holds the lock, if that process is suspended or the wait `is_long`. A
    /// busy lane has many holders in turn, so a long wait is mentioned only once.
    pub fn announce_holder(&self, is_long: bool, events: &dyn Emit) {
        let Some(holder) = Holder::of(&self.lock_file()) else { return };
        let mut announced = self.announced.lock().unwrap_or_else(PoisonError::into_inner);
        let is_news = match holder.is_suspended() {
            true => announced.as_ref() != Some(&holder),
            false => is_long && announced.is_none(),
        };
        if is_news && Lock::is_held(&self.lock_file()) {
            events.warn(announced.insert(holder).message());
        }
    }

    fn lock_file(&self) -> PathBuf {
        self.dir.join("lock")
    }

    /// Whether a landing has begun here and not been cleared away.
    pub fn is_mid_landing(&self) -> bool {
        self.intent_file().exists() || self.journal_file().exists()
    }

    fn enter(&self, lock: Lock, events: &dyn Emit) -> Result<Turn<'_>> {
        Holder::sign(&lock, self.run.as_ref());
        let turn = Turn { lane: self, _lock: lock };
        if self.is_mid_landing() {
            turn.recover(events)?;
        }
        Ok(turn)
    }
}

impl Turn<'_> {
    pub fn tip(&self, target: &Target) -> Result<Tip> {
        self.tip_for(target, &[])
    }

    fn read_tip(&self, target: &Target, matter: &BTreeSet<RepoPath>) -> Result<Tip> {
        let repo = &self.site.repo;
        let (head, files) = match target {
            Target::Files | Target::Commit => (repo.head()?, Some(self.snapshot_of(repo, matter)?)),
            Target::Ref { name, start, .. } => {
                repo.require_movable(name)?;
                (
                    Head {
                        commit: repo.find(name)?.unwrap_or(start.clone()),
                        branch: Some(name.clone()),
                    },
                    None,
                )
            }
        };
        let tree = match &files {
            Some(files) if *target == Target::Files => files.tree.clone(),
            _ => repo.tree_of(&head.commit)?,
        };
        Ok(Tip { target: target.clone(), tree, head, files })
    }

    /// As [`tip_for`](Self::tip_for), for gates to judge. Every file is examined, since the watcher
    /// does not hear a write through a new hard link or an open memory map.
    pub fn tip_to_judge(&self, target: &Target, differences: &[Difference]) -> Result<Tip> {
        let mut cache = self.checkout_cache.lock().unwrap_or_else(PoisonError::into_inner);
        cache.look_afresh(self.site.locks());
        drop(cache);
        self.tip_for(target, differences)
    }

    /// The tip for a change with these `differences`. It includes the files that the change touches
    /// even if they are ignored by now. Otherwise they would seem deleted, and the change would conflict.
    pub fn tip_for(&self, target: &Target, differences: &[Difference]) -> Result<Tip> {
        let folders = differences.iter().map(|it| it.path.parent()).collect();
        let repo = &self.site.repo;
        let mut tip = self.read_tip(target, &folders)?;
        let Some(files) = tip.files.as_ref().filter(|_| *target == Target::Files) else {
            return Ok(tip);
        };
        let top = fs::Dir::open(&repo.work_tree)?;
        let known = differences.iter().filter(|it| it.old.is_some()).map(|it| it.path.clone());
        let hidden: BTreeSet<_> = known
            .filter(among(&files.ignored))
            .filter(|path| {
                top.stat_path(path).is_ok_and(|stat| stat.is_some_and(|stat| stat.is_blob()))
            })
            .collect();
        let stored =
            repo.store_files(&repo.work_tree, &tip.tree, &hidden, &self.dir.join("scratch-index"))?;
        tip.tree = repo.with_entries(&tip.tree, &stored)?;
        Ok(tip)
    }

    /// The files of this lane's checkout.
    pub fn snapshot(&self, checkout: &Repo) -> Result<Snapshot> {
        self.snapshot_of(checkout, &BTreeSet::new())
    }

    fn snapshot_of(&self, checkout: &Repo, matter: &BTreeSet<RepoPath>) -> Result<Snapshot> {
        let _unarmed = fs::fault::pause();
        let mut checkout_cache = self.checkout_cache.lock().unwrap_or_else(PoisonError::into_inner);
        snapshot(checkout, &self.dir.join("snapshot"), &mut checkout_cache, matter)
    }
}
