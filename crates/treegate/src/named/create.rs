//! Making a named worktree: whole and ready to work in, or not at all.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::name::folder_names;
use super::{Cleanup, NamedRecord, Worktree};
use crate::cancel::CancelToken;
use crate::config::Config;
use crate::error::{Context, Error, Result};
use crate::event::{Emit, Stage, stage};
use crate::fs::{self, Lock, Time};
use crate::git::{RefName, Registration};
use crate::ids::{CommitId, RunId};
use crate::process::Limits;
use crate::step::Engine;
use crate::worktree::{self, Confinement, CopiedCaches, WorktreeExtras};

/// How to make a named worktree.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NewWorktree {
    from: Option<String>,
    if_exists: IfExists,
    no_fence: bool,
    cancel: CancelToken,
}

/// What to do when the branch has a worktree already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfExists {
    /// Return [`Error::WorktreeExists`].
    #[default]
    Fail,
    /// Return that worktree.
    Reuse,
    /// Save any work in it to a ref, remove it, and make it again. The branch stays.
    Recreate,
}

impl NewWorktree {
    /// Starts a new branch at this revision instead of HEAD.
    pub fn from(self, revision: impl Into<String>) -> Self {
        Self { from: Some(revision.into()), ..self }
    }

    /// What to do when the branch has a worktree already.
    pub fn if_exists(self, if_exists: IfExists) -> Self {
        Self { if_exists, ..self }
    }

    /// Whether `setup` runs inside the fence, where there is one. It does by default.
    pub fn fence(self, fence: bool) -> Self {
        Self { no_fence: !fence, ..self }
    }

    /// A token that stops the work and undoes it.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }
}

/// On file until the worktree is ready, so that a failure or a crash can be undone.
#[derive(Serialize, Deserialize)]
struct Pending {
    name: String,
    root: crate::path::RepoPath,
    branch: RefName,
    commit: CommitId,
    new_branch: bool,
}

impl Engine {
    pub fn create_worktree(&self, branch: &str, options: &NewWorktree) -> Result<Worktree> {
        let config = self.approved_config()?;
        let name = self.site.repo.branch(branch)?;
        let from =
            options.from.as_deref().map(|revision| self.site.repo.resolve(revision)).transpose()?;
        let (pending, lock) = loop {
            let names = self.lock_names()?;
            let Some(existing) = self.find_worktree(branch)? else {
                break self.claim(&config, &name, from.clone())?;
            };
            drop(names);
            if self.pending_file(existing.name()).exists() {
                // Someone is making it now; what comes of that decides.
                drop(Lock::acquire(&self.worktree_lock_path(existing.name()))?);
                self.undo_unfinished_worktrees()?;
                continue;
            }
            let is_stale = !existing.root.exists() && NamedRecord::of(&existing).is_some();
            match options.if_exists {
                IfExists::Reuse if existing.root.exists() => return self.describe(&existing),
                if_exists if is_stale || if_exists == IfExists::Recreate => {
                    if let Some(saved) =
                        self.remove(&existing, Cleanup::default().force(true).keep_branch())?.saved
                    {
                        self.warn(format!("the work in the old worktree is saved in {saved}"));
                    }
                }
                _ => {
                    return Err(Error::WorktreeExists {
                        branch: branch.to_owned(),
                        path: existing.root,
                        report: None,
                    });
                }
            }
        };
        let registration = self.registration(&pending);
        match self.fill(&config, &pending, options, &lock) {
            Ok(()) => {
                fs::remove_file(&self.pending_file(&pending.name)).and(self.describe(&registration))
            }
            Err(error) => {
                self.lock_names().and_then(|_names| self.undo_creation(&pending)).and(Err(error))
            }
        }
    }

    /// Clears away the worktrees whose makers died.
    pub fn undo_unfinished_worktrees(&self) -> Result<()> {
        for file in fs::list(&self.site.state.join("pending")) {
            if let Some(found) = fs::read_json::<Pending>(&file)
                && let Some(_lock) = Lock::try_acquire(&self.worktree_lock_path(&found.name))?
                && let Some(pending) = fs::read_json::<Pending>(&file)
            {
                let (worktree, _names) = (self.registration(&pending), self.lock_names()?);
                // Once it is checked out, someone may have begun to work there.
                if NamedRecord::of(&worktree).is_some() {
                    fs::remove_file(&file)?;
                    self.warn(format!(
                        "the setup of {} was cut short; `treegate new --recreate` does it again",
                        worktree.root.display()
                    ));
                } else {
                    self.undo_creation(&pending)?;
                }
            }
        }
        Ok(())
    }

    /// Takes a folder name, makes the branch and registers the worktree. The caller holds the names' lock.
    fn claim(
        &self,
        config: &Config,
        branch: &RefName,
        from: Option<CommitId>,
    ) -> Result<(Pending, Lock)> {
        let repo = &self.site.repo;
        let existing = repo.find(branch)?;
        if existing.is_some() && from.is_some() && existing != from {
            return Err(Error::refused(format!(
                "branch `{branch}` exists already; leave out `--from`, or pick another name"
            )));
        } else if let Some(slot) = repo.worktree_on(branch)? {
            return Err(Error::refused(format!(
                "a running step has `{branch}` checked out in {}",
                slot.root.display()
            )));
        }
        let upstream =
            if existing.is_none() && from.is_none() { self.upstream(branch)? } else { None };
        let remote = upstream.as_ref().map(|upstream| repo.find(upstream)).transpose()?.flatten();
        let commit = existing
            .clone()
            .or(from)
            .or(remote)
            .map_or_else(|| repo.head().map(|head| head.commit), Ok)?;

        let folder = worktree::named_folder(repo, config);
        fs::own_dir(&folder)?;
        if let Ok(inside) = folder.strip_prefix(worktree::main_root(repo))
            && !folder.join(".gitignore").exists()
        {
            if repo
                .has_folder(&repo.tree_of(&commit)?, &crate::path::RepoPath::from_path(inside))?
            {
                return Err(Error::config(format!(
                    "`worktrees.dir` names {}, which has tracked files; name a folder of its own",
                    folder.display()
                )));
            }
            fs::replace(&folder.join(".gitignore"), b"*\n")?;
        }
        let taken = |name: &String| {
            folder.join(name).symlink_metadata().is_ok()
                || repo.registration(name, &folder).git_dir.exists()
                || self.pending_file(name).exists()
        };
        let name = folder_names(&branch.to_string()).find(|name| !taken(name)).unwrap_or_default();
        let lock = Lock::acquire(&self.worktree_lock_path(&name))?;
        let root = folder.join(&name);
        let pending = Pending {
            name,
            root: crate::path::RepoPath::from_path(&root),
            branch: branch.clone(),
            commit,
            new_branch: existing.is_none(),
        };
        fs::own_dir(&self.site.state.join("pending"))?;
        fs::replace_json(&self.pending_file(&pending.name), &pending)?;
        let register = || {
            if pending.new_branch {
                repo.move_ref(branch, None, &pending.commit, "branch: Created by treegate")?;
            }
            upstream.map(|upstream| repo.track(branch, &upstream)).transpose()?;
            std::fs::create_dir(&root).at("create", &root)?;
            repo.register(
                &self.registration(&pending),
                &pending.commit,
                Some(branch),
                "".as_ref(),
                &self.site.scratch("names"),
            )
        };
        match register() {
            Ok(()) => Ok((pending, lock)),
            Err(error) => self.undo_creation(&pending).and(Err(error)),
        }
    }

    /// The remote branch of that name, as `git switch` would guess it.
    fn upstream(&self, branch: &RefName) -> Result<Option<RefName>> {
        let mut found = self.site.repo.refs(&format!("refs/remotes/*/{branch}"))?;
        let origin =
            found.iter().position(|name| name.as_str().starts_with("refs/remotes/origin/"));
        match (origin, found.len()) {
            (Some(index), _) => Ok(Some(found.swap_remove(index))),
            (None, 0 | 1) => Ok(found.pop()),
            _ => Err(Error::refused(format!(
                "several remotes have a branch `{branch}`; pick one with `--from REMOTE/{branch}`"
            ))),
        }
    }

    fn fill(
        &self,
        config: &Config,
        pending: &Pending,
        options: &NewWorktree,
        lock: &Lock,
    ) -> Result<()> {
        let (repo, cancel, worktree) =
            (&self.site.repo, &options.cancel, self.registration(pending));
        let (pool, tree) = (self.pool(config)?, repo.tree_of(&pending.commit)?);
        let mut copies = stage(self, Stage::Lease, || {
            let spare = pool.lease_spare(&RunId::random())?;
            if let Some(copies) = spare
                .map(|mut lease| lease.hand_over(&tree, &worktree, cancel))
                .transpose()?
                .flatten()
            {
                return Ok(copies);
            }
            let copies = CopiedCaches::none();
            repo.index(&worktree.git_dir.join("index"), &worktree.root)
                .check_out_tree(&tree, &mut || cancel.check())
                .map(|()| copies)
        })?;
        let mut record = NamedRecord {
            created: SystemTime::now(),
            ready: Time::default(),
            included: Vec::new(),
            branch: pending.branch.to_string(),
        };
        fs::replace_json(&NamedRecord::file(&worktree), &record)?;
        cancel.check()?;

        let extras = WorktreeExtras::gather(repo, config, &self.snapshot()?)?;
        copies.refresh(&extras, &worktree.root, &[], self, cancel)?;
        record.included = extras.copy_included(&worktree.root)?;
        let port = worktree::assign_port(&self.site, &worktree.root)?;
        if let Some(setup) = &config.worktrees.setup {
            let fence = (!options.no_fence).then(|| self.backends.fence()).flatten();
            let tmp = worktree.git_dir.join("treegate-setup");
            fs::own_dir(&tmp)?;
            let confinement = Confinement {
                fence: fence.as_ref(),
                repo,
                pool: &pool.root,
                own: &worktree,
                tmp: tmp.clone(),
            };
            let env = [
                ("TREEGATE_WORKTREE".into(), worktree.root.clone().into()),
                ("TREEGATE_PORT".into(), port.to_string().into()),
            ];
            let limits = Limits { timeout: None, cancel, lock: lock.as_fd() };
            worktree::run_setup(
                setup,
                &confinement,
                &env,
                &worktree.git_dir.join("treegate-setup.log"),
                limits,
                self,
            )?;
            fs::remove_all(&tmp)?;
        }
        record.ready = fs::settle(&worktree.git_dir.join("clock"))?;
        fs::replace_json(&NamedRecord::file(&worktree), &record)
    }

    /// The caller holds the names' lock.
    fn undo_creation(&self, pending: &Pending) -> Result<()> {
        let (repo, worktree) = (&self.site.repo, self.registration(pending));
        repo.unregister(&worktree, &self.site.scratch("names"))?;
        // A copy of the repository has the original's record, with the original's path.
        let link = fs::read(&worktree.root.join(".git"))?;
        if link.is_none_or(|link| {
            link.trim_ascii_end().ends_with(worktree.git_dir.as_os_str().as_encoded_bytes())
        }) {
            worktree::discard(&worktree.root, &self.site.state.join("trash"))?;
        }
        if pending.new_branch && repo.find(&pending.branch)?.as_ref() == Some(&pending.commit) {
            repo.delete_branch(&pending.branch, &pending.commit)?;
        }
        fs::remove_file(&self.pending_file(&pending.name))
    }

    fn registration(&self, pending: &Pending) -> Registration {
        self.site.repo.registration(&pending.name, pending.root.as_path())
    }

    fn pending_file(&self, name: &str) -> PathBuf {
        self.site.state.join("pending").join(format!("{name}.json"))
    }
}
