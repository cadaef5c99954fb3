//! A target's own folder and lock. Reading the tip and landing both need the lock, so nobody sees
//! a landing half-done.

use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::event::Emit;
use crate::fs::{self, Lock};
use crate::git::{Author, Head, Repo};
use crate::history::Target;
use crate::ids::{CommitId, TreeId, short_name};
use crate::site::Site;
use crate::snapshot::{Snapshot, snapshot};

/// One for each checkout, and one for each branch that is landed on without a checkout.
#[derive(Clone)]
pub(crate) struct Lane {
    pub site: Arc<Site>,
    pub dir: PathBuf,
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
        repo.commit(
            &self.tree,
            std::slice::from_ref(head),
            "treegate: uncommitted edits",
            Author::Treegate,
        )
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
        Ok(Self { site: site.clone(), dir })
    }

    pub fn all(site: &Arc<Site>) -> Vec<Self> {
        fs::list(&site.state.join("queues"))
            .into_iter()
            .map(|dir| Self { site: site.clone(), dir })
            .collect()
    }

    /// Waits for the lock, then finishes or undoes what its last holder left half-done.
    pub fn lock(&self, events: &dyn Emit) -> Result<Turn<'_>> {
        self.enter(Lock::acquire(&self.dir.join("lock"))?, events)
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
        let repo = &self.site.repo;
        let (head, files) = match target {
            Target::Files | Target::Commit => (repo.head()?, Some(self.snapshot(repo)?)),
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

    /// The files of this lane's checkout.
    pub fn snapshot(&self, checkout: &Repo) -> Result<Snapshot> {
        let _unarmed = fs::fault::pause();
        snapshot(checkout, &self.dir.join("snapshot"))
    }
}
