//! A target's own folder and lock. Reading the tip and landing both need the lock, so nobody sees
//! a landing half-done.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::fs::{self, Lock};
use crate::git::{Author, Difference, Head, Repo};
use crate::history::Target;
use crate::ids::{CommitId, TreeId, short_name};
use crate::path::RepoPath;
use crate::site::Site;
use crate::snapshot::{CheckoutCache, Snapshot, among, snapshot};

/// The message of the commit that holds the user's uncommitted edits in a slot.
pub(crate) const UNCOMMITTED: &str = "treegate: uncommitted edits";

/// One for each checkout, and one for each branch that is landed on without a checkout.
#[derive(Clone)]
pub(crate) struct Lane {
    pub site: Arc<Site>,
    pub dir: PathBuf,
    cancel: CancelToken,
    checkout_cache: Arc<Mutex<CheckoutCache>>,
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

/// What a change would land on now.
pub(crate) struct Tip {
    pub tree: TreeId,
    /// HEAD, or the branch's commit.
    pub head: Head,
    /// The checkout's files, for the targets that have any.
    pub files: Option<Snapshot>,
}

impl Tip {
    /// Uncommitted edits are a commit in a slot, so `git reset --hard` there cannot revert them.
    pub fn commit(&self, repo: &Repo) -> Result<CommitId> {
        let head = &self.head.commit;
        if repo.tree_of(head)? == self.tree {
            return Ok(head.clone());
        }
        repo.commit(&self.tree, std::slice::from_ref(head), UNCOMMITTED, Author::Treegate)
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
        Ok(Self {
            site: site.clone(),
            dir,
            cancel: CancelToken::new(),
            checkout_cache: Arc::default(),
        })
    }

    pub fn all(site: &Arc<Site>) -> Vec<Self> {
        fs::list(&site.state.join("queues"))
            .into_iter()
            .map(|dir| Self {
                site: site.clone(),
                dir,
                cancel: CancelToken::new(),
                checkout_cache: Arc::default(),
            })
            .collect()
    }

    /// Lets `cancel` end a long wait for the lock.
    pub fn cancelled_by(self, cancel: &CancelToken) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Shares what is known of the checkout with other runs of this process.
    pub fn remembering(self, checkout_cache: &Arc<Mutex<CheckoutCache>>) -> Self {
        Self { checkout_cache: checkout_cache.clone(), ..self }
    }

    /// Waits for the lock, then finishes or undoes what its last holder left half-done.
    pub fn lock(&self, events: &dyn Emit) -> Result<Turn<'_>> {
        let mut seconds = 0;
        let mut each_second = || {
            seconds += 1;
            if seconds == 10 {
                events.warn("waiting for another treegate process that is reading or landing here; if you suspended one, resume or end it".into());
            }
            self.cancel.check()
        };
        self.enter(Lock::acquire_unless(&self.dir.join("lock"), &mut each_second)?, events)
    }

    pub fn try_lock(&self, events: &dyn Emit) -> Result<Option<Turn<'_>>> {
        Lock::try_acquire(&self.dir.join("lock"))?.map(|lock| self.enter(lock, events)).transpose()
    }

    /// Whether a landing has begun here and not been cleared away.
    pub fn is_mid_landing(&self) -> bool {
        self.intent_file().exists() || self.journal_file().exists()
    }

    fn enter(&self, lock: Lock, events: &dyn Emit) -> Result<Turn<'_>> {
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
            Target::Ref { name, start } => {
                if let Some(worktree) = repo.worktree_on(name)? {
                    return Err(Error::refused(format!(
                        "branch `{name}` is checked out in {}; use `--land commit` there, or name another branch",
                        worktree.root.display()
                    )));
                }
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
        Ok(Tip { tree, head, files })
    }

    /// As [`tip`](Self::tip), with those of the files that `differences` change which have come to
    /// be ignored. Without them, changing such a file would look like a conflict with its deletion.
    pub fn tip_for(&self, target: &Target, differences: &[Difference]) -> Result<Tip> {
        let folders = differences.iter().map(|it| it.path.parent()).collect();
        let (repo, mut tip) = (&self.site.repo, self.read_tip(target, &folders)?);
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
