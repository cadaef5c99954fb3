//! Builds that gates keep outside their slots, in `writable` folders.
//!
//! Such a build cannot be dropped or put back. So a ledger says which tree each folder last served,
//! and from when on each source must be dated. Gates of different trees take turns there, unless the
//! folder holds nothing that could be a build.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::tools::is_recipe;
use super::{Dependencies, Update};
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{self, FileKind, Lock, Stat, Time};
use crate::git::Repo;
use crate::ids::{RunId, TreeId, short_name};
use crate::path::RepoPath;
use crate::snapshot::{Changed, cache};

#[derive(Serialize, Deserialize)]
struct Ledger {
    tree: TreeId,
    /// It is new each time that the folder goes to another tree.
    turn: RunId,
    /// True if gates of another tree may be there still.
    is_crowded: bool,
    /// It is `None` before the first gate has its dependencies.
    dependencies: Option<Option<RunId>>,
    /// The earliest time that each source may have, for all that have ever changed.
    times: BTreeMap<RepoPath, Time>,
    /// The sources that have changed since gates last passed there undisturbed. What was built from
    /// them may be half-written.
    doubtful: BTreeSet<RepoPath>,
    /// When the last gate ended, unless one has begun since.
    ended: Option<Time>,
    /// The user's edits up to this time are known.
    looked: Time,
}

/// One gate plan's turn in its `writable` folders.
pub(crate) struct Outside {
    ledgers: Ledgers,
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

/// The folder that holds the ledgers.
struct Ledgers(PathBuf);

impl Ledgers {
    fn take_turn(&self, repo: &Repo, folder: PathBuf, [tree, users]: [&TreeId; 2]) -> Result<Turn> {
        let is_crowded = self.serves_another(&folder, tree);
        let is_in_use = Lock::is_shared(&self.users_file(&folder));
        let has_build = may_hold_a_build(&folder);
        let earlier = self.ledger(&folder).filter(|_| has_build || is_in_use);
        let mut ledger = earlier.unwrap_or_else(|| Ledger::new(tree, self.birth()));
        let since = match ledger.ended.take().filter(|_| !is_in_use) {
            _ if !has_build => Time::default(),
            Some(ended) if ended <= Time::now() => ended.next_second(),
            _ => Time::now().next_second(),
        };
        // The user may have built their own files there by hand.
        for old in [&ledger.tree, users] {
            let mut changed = Changed::between(repo, old, tree)?;
            if changed.paths().any(is_recipe) || !changed.add_neighbours_of_removed(repo, tree)? {
                changed.add_folder(repo, tree, &RepoPath::default())?;
            }
            ledger.doubtful.append(&mut changed.files);
        }
        let looked = std::mem::replace(&mut ledger.looked, Time::now());
        if has_build {
            ledger.doubtful.extend(edited_since(repo, users, looked)?);
        }
        ledger.times.extend(ledger.doubtful.iter().map(|path| (path.clone(), since)));
        ledger.is_crowded = is_crowded;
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
            && self.ledger(folder).is_none_or(|it| it.is_crowded || it.tree != *tree)
    }

    /// No slot is older than this.
    fn birth(&self) -> Time {
        Stat::of(&self.0.with_file_name("pool.json")).map(|it| it.modified).unwrap_or_default()
    }

    fn lock(&self) -> Result<Lock> {
        Lock::acquire(&self.0.join("lock"))
    }

    fn ledger(&self, folder: &Path) -> Option<Ledger> {
        cache::load(&self.ledger_file(folder)).map(|(ledger, _)| ledger)
    }

    fn ledger_file(&self, folder: &Path) -> PathBuf {
        self.0.join(short_name(folder.as_os_str().as_encoded_bytes()))
    }

    fn users_file(&self, folder: &Path) -> PathBuf {
        self.ledger_file(folder).with_extension("lock")
    }
}

impl Ledger {
    fn new(tree: &TreeId, looked: Time) -> Self {
        Self {
            tree: tree.clone(),
            turn: RunId::random(),
            is_crowded: false,
            dependencies: None,
            times: BTreeMap::new(),
            doubtful: BTreeSet::new(),
            ended: None,
            looked,
        }
    }
}

impl Outside {
    /// Waits for the turn of the first of the `trees` in these `folders`. The second is the user's own.
    /// The ledgers are in the folder `store`.
    pub fn enter(
        repo: &Repo,
        store: PathBuf,
        folders: BTreeSet<PathBuf>,
        trees: [&TreeId; 2],
        cancel: &CancelToken,
    ) -> Result<Self> {
        fs::own_dir(&store)?;
        let ledgers = Ledgers(store);
        let is_taken =
            |folder: &PathBuf| ledgers.serves_another(folder, trees[0]) && may_hold_a_build(folder);
        let mut lock = ledgers.lock()?;
        while folders.iter().any(is_taken) {
            drop(lock);
            std::thread::sleep(Duration::from_millis(50));
            cancel.check()?;
            lock = ledgers.lock()?;
        }
        let turns = folders.into_iter().map(|folder| ledgers.take_turn(repo, folder, trees));
        let turns = turns.collect::<Result<Vec<_>>>()?;
        drop(lock);
        let latest = turns.iter().flat_map(|turn| turn.times.values()).max();
        latest.map(|time| time.arrives());
        Ok(Self { ledgers, folders: turns })
    }

    /// Waits until whatever is written is newer than all that the folders have.
    pub fn wait(&self) {
        for turn in &self.folders {
            turn.since.arrives();
        }
    }

    /// Has a slot write those sources again that are too old for the builds in the folders.
    pub fn add_times_to(&self, update: &mut Update) {
        for (path, time) in self.folders.iter().flat_map(|turn| &turn.times) {
            update.require(path.clone(), *time);
        }
    }

    /// Notes the gates' dependencies. It returns `false` instead if they are older than a build that
    /// was made with others, and so must be made again.
    pub fn admit(&self, dependencies: Option<&Dependencies>) -> Result<bool> {
        let dependencies = dependencies.filter(|it| it.has_files());
        let id = dependencies.map(|it| it.id().clone());
        for turn in &self.folders {
            let lock = self.ledgers.lock()?;
            let Some(mut ledger) = self.ledgers.ledger(&turn.folder) else { continue };
            let are_others = ledger.dependencies.as_ref().is_some_and(|known| *known != id);
            if are_others && dependencies.is_some_and(|it| it.record.began < turn.since) {
                drop(lock);
                turn.since.arrives();
                return Ok(false);
            }
            ledger.dependencies = Some(id.clone());
            cache::save(&self.ledgers.ledger_file(&turn.folder), &ledger)?;
        }
        Ok(true)
    }

    /// Ends the turn, in which gates have `written` to these sources. It returns `false` if gates of another
    /// tree have been in a folder meanwhile, and that now may hold a build. The verdict is then void.
    pub fn leave(self, has_passed: bool, written: &[RepoPath]) -> Result<bool> {
        let _lock = self.ledgers.lock()?;
        let mut stands = true;
        for turn in self.folders {
            let Some(mut ledger) = self.ledgers.ledger(&turn.folder) else { continue };
            if turn.is_crowded || ledger.turn != turn.id {
                stands &= !may_hold_a_build(&turn.folder);
            } else if has_passed {
                ledger.doubtful.clear();
            }
            ledger.doubtful.extend(written.iter().cloned());
            drop(turn._share);
            let is_last = !Lock::is_shared(&self.ledgers.users_file(&turn.folder));
            ledger.ended = is_last.then(Time::now);
            cache::save(&self.ledgers.ledger_file(&turn.folder), &ledger)?;
        }
        Ok(stands)
    }
}

/// The files of the user's `tree` that have been written in their checkout since `time`. They may have
/// built from other contents by hand, and put these back.
fn edited_since(repo: &Repo, tree: &TreeId, time: Time) -> Result<Vec<RepoPath>> {
    let is_edited = |path: &RepoPath| {
        Stat::of(&repo.work_tree.join(path.as_path())).is_some_and(|it| it.modified >= time)
    };
    Ok(repo.diff(None, tree)?.into_par_iter().map(|it| it.path).filter(is_edited).collect())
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
