//! Step 3: the journal, and the other files that a landing has in its lane.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Lane;
use crate::error::{Context, Error, Result};
use crate::fs::{self, Content, Dir, Stored};
use crate::git::{RefName, Repo};
use crate::history::Landing;
use crate::ids::{CommitId, RunId, TreeId};
use crate::path::RepoPath;
use crate::site::SWAP_FOLDER_IN_CHECKOUT;

/// Version 2 adds `submodules` and `staged`. A journal without them is still version 1, which any treegate can finish.
const VERSION: u32 = 2;

/// Written before anything else, so that even a landing that never reached its journal is cleared
/// away. Git's index lock is a link to this file, which is how treegate knows its own.
#[derive(Serialize, Deserialize)]
pub(super) struct Intent {
    pub treegate_run: RunId,
    /// The checkout, by the name of its git dir, so that a moved repository still recovers.
    pub worktree: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    version: u32,
    /// Deletions first.
    pub swaps: Vec<Swap>,
    /// The folders that the landing makes, outermost first.
    pub new_folders: Vec<RepoPath>,
    #[serde(rename = "stage_in_checkout")]
    pub swap_folder_in_checkout: bool,
    pub ref_move: Option<RefMove>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub submodules: Vec<SubmoduleMove>,
    /// What to record once it is done. Never empty.
    pub landings: Vec<Landing>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Swap {
    pub path: RepoPath,
    pub old: Content,
    pub new: Content,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RefMove {
    pub name: RefName,
    pub old: Option<CommitId>,
    pub new: CommitId,
    /// Whether the checkout's index follows, under its lock.
    pub with_index: bool,
    /// The index's tree before and after, if it does not simply follow the ref.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged: Option<[TreeId; 2]>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SubmoduleMove {
    pub path: RepoPath,
    pub old: CommitId,
    pub new: CommitId,
    /// The branch that it was on. That does not move; HEAD is detached from it.
    pub branch: Option<RefName>,
}

impl Journal {
    pub fn new(
        landings: Vec<Landing>,
        ref_move: Option<RefMove>,
        submodules: Vec<SubmoduleMove>,
        swap_folder_in_checkout: bool,
    ) -> Self {
        let is_plain =
            submodules.is_empty() && ref_move.as_ref().is_none_or(|it| it.staged.is_none());
        Self {
            version: if is_plain { 1 } else { VERSION },
            submodules,
            swaps: Vec::new(),
            new_folders: Vec::new(),
            swap_folder_in_checkout,
            ref_move,
            landings,
        }
    }

    pub fn last(&self) -> &Landing {
        &self.landings[self.landings.len() - 1]
    }
}

impl Lane {
    pub(super) fn intent_file(&self) -> PathBuf {
        self.dir.join("intent")
    }

    pub(super) fn journal_file(&self) -> PathBuf {
        self.dir.join("journal")
    }

    pub(super) fn swap_folder(&self, repo: &Repo, in_checkout: bool) -> PathBuf {
        if in_checkout {
            repo.work_tree.join(SWAP_FOLDER_IN_CHECKOUT)
        } else {
            self.dir.join("stage")
        }
    }

    pub(super) fn needs_swap_folder_in_checkout(&self, repo: &Repo) -> Result<bool> {
        Ok(!Dir::open(&self.dir)?.shares_mount_with(&Dir::open(&repo.work_tree)?))
    }

    pub(super) fn write_journal(&self, journal: &Journal) -> Result<()> {
        let path = self.journal_file();
        fs::replace_durably(&path, &serde_json::to_vec(journal).at("write", &path)?)
    }

    pub(super) fn read_journal(&self) -> Result<Stored<Journal>> {
        let is_sound = |journal: &Journal| {
            let paths = journal.swaps.iter().map(|swap| &swap.path).chain(&journal.new_folders);
            let mut paths = paths.chain(journal.submodules.iter().map(|it| &it.path));
            !journal.landings.is_empty() && paths.all(RepoPath::is_safe)
        };
        Ok(match fs::read_versioned(&self.journal_file(), VERSION)? {
            Stored::Found(journal) if !is_sound(&journal) => Stored::Unreadable,
            stored => stored,
        })
    }

    /// Removes what a landing leaves once it has no journal.
    pub(super) fn clear(&self, repo: &Repo) -> Result<()> {
        self.release_index_lock(repo)?;
        fs::remove_all(&self.swap_folder(repo, false))?;
        let in_checkout = self.swap_folder(repo, true);
        if self.intent_file().exists() && self.needs_swap_folder_in_checkout(repo)? {
            fs::remove_all(&in_checkout)?;
        }
        fs::remove_file(&self.intent_file())
    }

    /// Waits a few seconds for git's index lock, as an editor's `git status` may hold it.
    pub(super) fn take_index_lock(&self, repo: &Repo) -> Result<()> {
        let lock = index_lock(repo);
        fs::fault::point("lock", &lock)?;
        for _ in 0..500 {
            match std::fs::hard_link(self.intent_file(), &lock) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                result => return result.at("create", lock),
            }
            if self.holds_index_lock(repo)? {
                return Ok(());
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Err(Error::refused(format!(
            "another git command holds {}; let it finish, or remove that file if none is running",
            lock.display()
        )))
    }

    pub(super) fn release_index_lock(&self, repo: &Repo) -> Result<()> {
        if self.holds_index_lock(repo)? { fs::remove_file(&index_lock(repo)) } else { Ok(()) }
    }

    pub(super) fn holds_index_lock(&self, repo: &Repo) -> Result<bool> {
        let intent = fs::read(&self.intent_file())?.filter(|intent| !intent.is_empty());
        Ok(intent.is_some() && intent == fs::read(&index_lock(repo))?)
    }
}

fn index_lock(repo: &Repo) -> PathBuf {
    repo.git_dir.join("index.lock")
}
