//! Builds that gates keep outside their slots, in `writable` folders.
//!
//! Such a build cannot be dropped or put back. So a ledger says which tree each folder last served,
//! and from when on each source must be dated. Gates of different trees take turns there, unless the
//! folder holds nothing that could be a build.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dependencies::Dependencies;
use super::{Pool, Preparation};
use crate::error::Result;
use crate::fs::{self, FileKind, Lock, Stat, Time};
use crate::ids::{RunId, TreeId, short_name};
use crate::path::RepoPath;
use crate::snapshot::{Changed, cache};

#[derive(Serialize, Deserialize)]
struct Ledger {
    tree: TreeId,
    /// It is new each time that the folder goes to another tree.
    turn: RunId,
    /// It is `None` before the first gate has its dependencies.
    dependencies: Option<Option<RunId>>,
    /// The earliest time that each source may have, for all that have ever changed.
    times: BTreeMap<RepoPath, Time>,
    /// The sources that have changed since gates last passed there undisturbed. What was built from
    /// them may be half-written.
    doubtful: BTreeSet<RepoPath>,
    /// When the last gate ended, unless one has begun since.
    ended: Option<Time>,
}

/// One gate plan's turn in its `writable` folders.
pub(crate) struct Outside {
    pool: Pool,
    folders: Vec<Turn>,
}

struct Turn {
    folder: PathBuf,
    id: RunId,
    times: BTreeMap<RepoPath, Time>,
    /// What is written from this time on is newer than all that the folder had.
    since: Time,
    /// True if gates of another tree were there already.
    is_crowded: bool,
    _share: Lock,
}

impl Pool {
    /// Waits for the turn of `tree` in these `folders`. It is `None` if there are none.
    pub fn enter_outside<'a>(
        &self,
        folders: impl Iterator<Item = &'a PathBuf>,
        tree: &TreeId,
        with: &Preparation<'_>,
    ) -> Result<Option<Outside>> {
        let folders: BTreeSet<_> =
            folders.map(|it| fs::resolve(it, &self.site.repo.work_tree)).collect();
        if folders.is_empty() {
            return Ok(None);
        }
        self.create()?;
        fs::own_dir(&self.top.join("outside"))?;
        let is_taken =
            |folder: &PathBuf| self.serves_another(folder, tree) && may_hold_a_build(folder);
        let turns = loop {
            with.cancel.check()?;
            let lock = self.lock_ledgers()?;
            if !folders.iter().any(is_taken) {
                break folders
                    .into_iter()
                    .map(|it| self.take_turn(it, tree, with))
                    .collect::<Result<Vec<_>>>()?;
            }
            drop(lock);
            std::thread::sleep(Duration::from_millis(50));
        };
        turns.iter().flat_map(|turn| turn.times.values()).max().map(|time| time.arrives());
        Ok(Some(Outside { pool: self.clone(), folders: turns }))
    }

    fn take_turn(&self, folder: PathBuf, tree: &TreeId, with: &Preparation<'_>) -> Result<Turn> {
        let repo = &self.site.repo;
        let is_crowded = self.serves_another(&folder, tree);
        let is_in_use = Lock::is_shared(&self.users_file(&folder));
        let has_build = may_hold_a_build(&folder);
        let earlier = self.ledger(&folder).filter(|_| has_build || is_in_use);
        let mut ledger = earlier.unwrap_or_else(|| Ledger::new(tree));
        let since = match ledger.ended.take().filter(|_| !is_in_use) {
            _ if !has_build => Time::default(),
            Some(ended) if ended <= Time::now() => ended.next_second(),
            _ => Time::now().next_second(),
        };
        // The user may have built their own files there by hand.
        for old in [&ledger.tree, &with.own.tree] {
            let mut changed = Changed::between(repo, old, tree)?;
            changed.add_neighbours_of_removed(repo, tree)?;
            ledger.doubtful.append(&mut changed.files);
        }
        ledger.times.extend(ledger.doubtful.iter().map(|path| (path.clone(), since)));
        if ledger.tree != *tree {
            ledger.tree = tree.clone();
            ledger.turn = RunId::random();
        }
        cache::save(&self.ledger_file(&folder), &ledger)?;
        let share = Lock::share(&self.users_file(&folder))?;
        Ok(Turn { folder, id: ledger.turn, times: ledger.times, since, is_crowded, _share: share })
    }

    fn serves_another(&self, folder: &Path, tree: &TreeId) -> bool {
        Lock::is_shared(&self.users_file(folder))
            && self.ledger(folder).is_none_or(|it| it.tree != *tree)
    }

    fn lock_ledgers(&self) -> Result<Lock> {
        Lock::acquire(&self.site.lock_path("outside"))
    }

    fn ledger(&self, folder: &Path) -> Option<Ledger> {
        cache::load(&self.ledger_file(folder)).map(|(ledger, _)| ledger)
    }

    fn ledger_file(&self, folder: &Path) -> PathBuf {
        self.top.join("outside").join(short_name(folder.as_os_str().as_encoded_bytes()))
    }

    fn users_file(&self, folder: &Path) -> PathBuf {
        self.ledger_file(folder).with_extension("lock")
    }
}

impl Ledger {
    fn new(tree: &TreeId) -> Self {
        Self {
            tree: tree.clone(),
            turn: RunId::random(),
            dependencies: None,
            times: BTreeMap::new(),
            doubtful: BTreeSet::new(),
            ended: None,
        }
    }
}

impl Outside {
    /// The sources that a slot has to write again. `find` tells what it has at a path.
    pub(super) fn too_old(&self, find: &dyn Fn(&RepoPath) -> Option<Stat>) -> Vec<RepoPath> {
        let times = self.folders.iter().flat_map(|turn| &turn.times);
        let old = times.filter(|(path, time)| find(path).is_some_and(|it| it.modified < **time));
        old.map(|(path, _)| path.clone()).collect()
    }

    /// Notes the gates' dependencies. It returns `false` instead if they are older than a build that
    /// was made with others, and so must be made again.
    pub(super) fn admit(&self, dependencies: Option<&Dependencies>) -> Result<bool> {
        let dependencies = dependencies.filter(|it| it.has_files());
        let id = dependencies.map(|it| it.id().clone());
        for turn in &self.folders {
            let lock = self.pool.lock_ledgers()?;
            let Some(mut ledger) = self.pool.ledger(&turn.folder) else { continue };
            let are_others = ledger.dependencies.as_ref().is_some_and(|known| *known != id);
            if are_others && dependencies.is_some_and(|it| it.record.began < turn.since) {
                drop(lock);
                turn.since.arrives();
                return Ok(false);
            }
            ledger.dependencies = Some(id.clone());
            cache::save(&self.pool.ledger_file(&turn.folder), &ledger)?;
        }
        Ok(true)
    }

    /// Ends the turn. It returns `false` if gates of another tree have been in a folder meanwhile, and
    /// that now may hold a build. The verdict is then void.
    pub fn leave(self, has_passed: bool) -> Result<bool> {
        let _lock = self.pool.lock_ledgers()?;
        let mut stands = true;
        for turn in self.folders {
            let Some(mut ledger) = self.pool.ledger(&turn.folder) else { continue };
            if turn.is_crowded || ledger.turn != turn.id {
                stands &= !may_hold_a_build(&turn.folder);
            } else if has_passed {
                ledger.doubtful.clear();
            }
            drop(turn._share);
            let is_last = !Lock::is_shared(&self.pool.users_file(&turn.folder));
            ledger.ended = is_last.then(Time::now);
            cache::save(&self.pool.ledger_file(&turn.folder), &ledger)?;
        }
        Ok(stands)
    }
}

/// Whether there is any file at or beneath `path` that is not empty.
fn may_hold_a_build(path: &Path) -> bool {
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        match Stat::of(&path) {
            Some(Stat { kind: FileKind::Folder, .. }) => pending.extend(fs::list(&path)),
            Some(stat) if stat.is_blob() && stat.size > 0 => return true,
            _ => {}
        }
    }
    false
}
