//! Bringing a leased slot to a commit, ready to work in.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Lease, Role};
use crate::cancel::CancelToken;
use crate::config::SandboxSettings;
use crate::error::{Error, Result};
use crate::event::{Emit, Quiet};
use crate::fs;
use crate::git::{Cone, Repo};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::sandbox::{Backends, Fence, Packages, Sandbox};
use crate::snapshot::{Found, Placed, Spare};
use crate::worktree::{CopiedCaches, WorktreeExtras};

/// The user's own files, with none of a step's code that has yet to land. Only on these does
/// `setup` run with the user's rights.
#[derive(Clone, Debug)]
pub(crate) struct OwnFiles {
    pub tree: TreeId,
    /// The commit that they are, or that they differ from by uncommitted edits.
    pub head: CommitId,
}

impl OwnFiles {
    pub fn at(repo: &Repo, commit: &CommitId) -> Result<Self> {
        Ok(Self { tree: repo.tree_of(commit)?, head: commit.clone() })
    }

    pub fn commit(&self, repo: &Repo) -> Result<CommitId> {
        repo.commit_of_files(&self.tree, &self.head)
    }
}

pub(crate) struct Preparation<'a> {
    pub own: OwnFiles,
    /// The part of each tree that slots hold, if that is not all of it.
    pub cone: Option<Cone>,
    pub extras: &'a WorktreeExtras,
    pub settings: &'a SandboxSettings,
    /// What confines the gates, if any are to run.
    pub sandbox: Option<&'a Sandbox>,
    /// The rest is for `setup`.
    pub backends: &'a Backends,
    pub fence: Option<&'a Fence>,
    /// True if the slot is for a worker that may be there to mend what makes `setup` fail.
    pub can_do_without_setup: bool,
    pub variables: &'a [(String, OsString)],
    /// The folder for the output of commands.
    pub logs: &'a Path,
    pub events: &'a dyn Emit,
    pub cancel: &'a CancelToken,
}

impl Preparation<'_> {
    /// What a slot holds of `tree`. That always includes whatever differs from the user's own files.
    pub fn visible(&self, repo: &Repo, tree: &TreeId) -> Result<TreeId> {
        let Some(cone) = &self.cone else { return Ok(tree.clone()) };
        let own =
            [&self.own.tree, &repo.tree_of(&self.own.head)?].map(|own| repo.diff(Some(own), tree));
        let changed = own.into_iter().collect::<Result<Vec<_>>>()?.concat();
        repo.within_cone(tree, cone, &changed.into_iter().map(|it| it.path).collect::<Vec<_>>())
    }
}

impl Lease {
    /// Returns what the slot is to hold of `commit`.
    pub(super) fn note_visible(
        &mut self,
        commit: &CommitId,
        with: &Preparation<'_>,
    ) -> Result<TreeId> {
        let whole = self.pool.site.repo.tree_of(commit)?;
        let visible = with.visible(&self.pool.site.repo, &whole)?;
        self.whole = (visible != whole).then_some(whole);
        Ok(visible)
    }

    /// Removes every cache, and all that `setup` made.
    pub(super) fn forget_caches(&mut self, with: &Preparation<'_>) -> Result<()> {
        if let Some(tree) = self.mirror.tree().cloned() {
            self.mirror.sync(&tree, &|_| Spare::No, with.events, with.cancel)?;
        }
        (self.owner.installed, self.owner.copies) =
            (None, CopiedCaches::cleared(&self.owner.copies));
        fs::remove_all(&self.cache())
    }
    /// Afterwards the slot holds `commit`, its `keep` folders and what was placed there: no more.
    /// A slot that cannot be cleaned is replaced by a new one.
    pub fn prepare(&mut self, commit: &CommitId, with: &Preparation<'_>) -> Result<Placed> {
        let was_used = self.path().symlink_metadata().is_ok();
        match self.prepare_in_place(commit, with) {
            Err(error @ (Error::Io { .. } | Error::Worktree { .. })) if was_used => {
                with.events
                    .warn(format!("a slot is replaced, because it could not be cleaned: {error}"));
                self.start_over()?;
                self.prepare_in_place(commit, with)
            }
            result => result,
        }
    }

    /// The part of [`prepare`](Self::prepare) that needs no `setup`.
    pub fn check_out(&mut self, commit: &CommitId, with: &Preparation<'_>) -> Result<()> {
        match with.extras.settings.setup {
            Some(_) => {
                self.clear_scratch(with).and_then(|()| self.bring_to(commit, with)).map(drop)
            }
            None => self.prepare(commit, with).map(drop),
        }
    }

    fn prepare_in_place(&mut self, commit: &CommitId, with: &Preparation<'_>) -> Result<Placed> {
        self.clear_scratch(with)?;
        let mut paths = self.bring_to_with_setup(commit, with)?;
        let (root, seen) = (self.path().to_owned(), self.seen_at());
        let (extras, copies) = (with.extras, &mut self.owner.copies);
        paths.extend(copies.refresh(extras, (&root, &seen), &paths, with.events, with.cancel)?);
        paths.extend(extras.copy_included(&root)?);
        let caches = self.owner.installed.as_ref().map(|it| it.made.caches.clone());
        let until = if paths.is_empty() {
            fs::Time::default()
        } else {
            fs::settle(&self.dir().join("clock"))?
        };
        Ok(Placed { paths, until, caches: caches.unwrap_or_default() })
    }

    /// Empties `TMPDIR`. If the slot is now to be seen at another path, every cache goes too: a
    /// build tool would take a program with the old path built into it for up to date.
    fn clear_scratch(&mut self, with: &Preparation<'_>) -> Result<()> {
        let is_mounted = match self.slot.role {
            Role::Gate => with.sandbox.is_some_and(Sandbox::can_mount),
            Role::Work => false,
            Role::Confined => with.backends.fence().is_ok_and(|it| it.can_mount()),
            Role::Base | Role::Layer => true,
        };
        let seen_at = is_mounted.then(|| RepoPath::from_path(&self.pool.site.repo.work_tree));
        if self.owner.seen_at != seen_at {
            self.forget_caches(with)?;
        }
        fs::remove_all(&self.tmp())?;
        // What one worker has downloaded must not reach the next. A confined `setup` may need its own.
        let is_setups =
            self.owner.installed.as_ref().is_some_and(|it| it.packages != Packages::Shared);
        if self.slot.role == Role::Confined && !is_setups {
            fs::remove_all(&self.packages())?;
        }
        if with.extras.settings.keep.is_empty() {
            fs::remove_all(&self.cache())?;
        }
        self.owner.seen_at = seen_at;
        fs::own_dir(&self.tmp()).and_then(|()| fs::own_dir(&self.cache()))
    }

    /// Brings the files to `commit`. It spares and returns the `keep` folders and what `setup` made.
    pub(super) fn bring_to(
        &mut self,
        commit: &CommitId,
        with: &Preparation<'_>,
    ) -> Result<Vec<RepoPath>> {
        let tree = self.note_visible(commit, with)?;
        let installed = self.owner.installed.as_ref();
        let from_setup: Vec<_> = installed.iter().flat_map(|it| it.made.paths()).collect();
        let spare = |found: &Found| match found {
            _ if from_setup.contains(&&found.path) => Spare::Yes,
            _ if with.extras.keeps(found) => Spare::IfIgnored,
            _ if with.extras.keeps_inside(found) => Spare::LookInside,
            _ if from_setup.iter().any(|it| it.is_within(&found.path)) => Spare::LookInside,
            _ => Spare::No,
        };
        let spared = self.mirror.sync(&tree, &spare, with.events, with.cancel)?;
        self.register(commit).map(|()| spared)
    }

    /// Puts back the tree's files, and leaves everything else.
    pub fn restore(&mut self, cancel: &CancelToken) -> Result<Vec<RepoPath>> {
        if self.slot.role == Role::Layer {
            return self.mirror.restore_layer().map(|()| Vec::new());
        }
        let Some(tree) = self.mirror.tree().cloned() else { return Ok(Vec::new()) };
        self.mirror.sync(&tree, &|_| Spare::Yes, &Quiet, cancel)
    }

    /// The path at which the slot's worker or gates see it.
    pub(super) fn seen_at(&self) -> PathBuf {
        self.owner.seen_at.as_ref().map_or(self.path().to_owned(), RepoPath::to_path_buf)
    }
}
