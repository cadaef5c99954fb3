//! The right to use one slot, for as long as its lock is held.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::base::Base;
use super::slot::{Carried, Owner, Role, Slot, SlotState};
use super::{Pool, Preparation};
use crate::cancel::CancelToken;
use crate::error::{Context, Error, Result};
use crate::event::Quiet;
use crate::exec::View;
use crate::fs::{self, Dir, FileKind, Lock};
use crate::git::{IndexEntry, Registration};
use crate::history::Flaw;
use crate::ids::{CommitId, RunId, TreeId};
use crate::path::RepoPath;
use crate::process::{Limits, Trace};
use crate::snapshot::{Found, Mirror, Placed, Spare};
use crate::warm::{Build, Dependencies};
use crate::worktree::{self, Fence};

/// Dropping it gives the slot back, unless that holds unsaved work: the next command saves it then.
pub(crate) struct Lease {
    pub(super) pool: Pool,
    pub(super) slot: Slot,
    pub(super) owner: Owner,
    pub mirror: Mirror,
    /// What a layered slot has beneath it.
    pub(super) base: Option<Base>,
    /// The build cache that a plain slot was given.
    pub(super) build: Option<Build>,
    pub(super) dependencies: Option<Dependencies>,
    /// The files that gates have written to, if one has altered those that it was to judge.
    pub(super) spoilt: Option<Vec<RepoPath>>,
    /// The whole tree, if the slot holds only the part of it that is in a sparse checkout.
    pub(super) whole: Option<TreeId>,
    view: View,
    lock: Lock,
}

impl Lease {
    pub(super) fn new(pool: &Pool, slot: Slot, lock: Lock, owner: Owner) -> Self {
        let mirror = Mirror::open(&pool.site.repo, &slot.registration.root, &slot.dir);
        Self {
            pool: pool.clone(),
            view: View::in_place(&slot.registration.root, &slot.dir),
            slot,
            owner,
            mirror,
            base: None,
            build: None,
            dependencies: None,
            spoilt: None,
            whole: None,
            lock,
        }
    }

    /// The root of the worktree.
    pub fn path(&self) -> &Path {
        &self.slot.registration.root
    }

    /// The slot's own folder, round the worktree.
    pub fn dir(&self) -> &Path {
        &self.slot.dir
    }

    pub fn tmp(&self) -> PathBuf {
        self.slot.dir.join("tmp")
    }

    pub fn cache(&self) -> PathBuf {
        self.slot.dir.join("cache")
    }

    /// Holds what a confined command has downloaded.
    pub(super) fn packages(&self) -> PathBuf {
        self.slot.dir.join("packages")
    }

    /// The paths by which its commands know it.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Its commands are to find it at the checkout's path, which takes a sandbox that can mount.
    pub(super) fn mount_at_checkout(&mut self) {
        self.view = View::mounted_at(&self.pool.site.repo.work_tree, &self.slot.dir);
    }

    /// Whether a command finds a folder at `path`, or a symlink that may lead to one.
    pub fn may_have_folder(&self, path: &Path) -> bool {
        let names = path.components().filter(|it| *it != std::path::Component::CurDir);
        let path = RepoPath::from_path(&names.collect::<PathBuf>());
        let kind = |path: &RepoPath| self.mirror.find(path).map(|(_, stat)| stat.kind);
        path.is_root()
            || kind(&path) == Some(FileKind::Folder)
            || path.ancestors().chain([path.clone()]).any(|it| kind(&it) == Some(FileKind::Symlink))
    }

    /// The path by which a command knows the worktree's folder `dir`.
    pub(super) fn folder_as_seen(&self, dir: &Path) -> Result<PathBuf> {
        let real = || self.path().join(dir).canonicalize().ok();
        let inside = match self.base {
            Some(_) => self.may_have_folder(dir).then(|| dir.to_owned()),
            None => real().and_then(|real| Some(real.strip_prefix(self.path()).ok()?.to_owned())),
        };
        let missing = || Error::refused(format!("there is no folder {}", dir.display()));
        Ok(self.view.root.join(inside.ok_or_else(missing)?).components().collect())
    }

    /// Puts a file into the slot's `tmp`, and returns the path by which a command knows it.
    pub fn put_in_tmp(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        fs::own_dir(&self.tmp())?;
        fs::replace(&self.tmp().join(name), content)?;
        Ok(self.view.tmp.join(name))
    }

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

    /// Whether the tree that it holds has anything at `path`.
    pub(super) fn tree_has(&self, path: &RepoPath) -> Result<bool> {
        self.mirror.tree().map_or(Ok(false), |tree| self.pool.site.repo.has_anything(tree, path))
    }

    /// Takes the included files out, so that they get into no cache and no dependencies.
    pub(super) fn remove_included(&self, with: &Preparation<'_>) -> Result<()> {
        let Some(tree) = self.mirror.tree() else { return Ok(()) };
        let top = Dir::open(self.path())?;
        let included = with.extras.included_beside(&self.pool.site.repo, tree)?;
        included.iter().try_for_each(|path| top.remove_path(path))
    }

    /// The tree's files that gates have written to, even if they are as they were now.
    pub fn written(&self) -> Vec<RepoPath> {
        self.spoilt.iter().flatten().chain(&self.mirror.last_scan().written).cloned().collect()
    }

    /// Puts back the tree's files, and leaves everything else. What was built from the altered ones
    /// is kept for nobody.
    pub fn restore(&mut self, cancel: &CancelToken) -> Result<()> {
        self.spoilt = Some(self.written());
        if self.slot.role == Role::Layer {
            return self.mirror.restore_layer();
        }
        let Some(tree) = self.mirror.tree().cloned() else { return Ok(()) };
        self.mirror.sync(&tree, &|_| Spare::Yes, &Quiet, cancel)
    }

    pub fn registration(&self) -> &Registration {
        &self.slot.registration
    }

    pub fn state(&self) -> &SlotState {
        &self.owner.state
    }

    pub fn enter(&mut self, state: SlotState) -> Result<()> {
        self.owner.state = state;
        self.save_owner()
    }

    pub(super) fn limits<'a>(
        &'a self,
        timeout: Option<Duration>,
        trace: Option<&'a Trace>,
        cancel: &'a CancelToken,
    ) -> Limits<'a> {
        Limits { timeout, cancel, lock: self.lock.as_fd(), trace }
    }

    pub fn fence(&self) -> Fence<'_> {
        Fence {
            repo: &self.pool.site.repo,
            pool: &self.pool.top,
            own: self.registration(),
            tmp: self.tmp(),
        }
    }

    /// Gives the worktree a new git dir, detached at `commit`, with nothing left of the last user's.
    pub fn register(&self, commit: &CommitId) -> Result<()> {
        if self.is_lent() {
            return if self.path().join(".git").is_dir() { Ok(()) } else { self.lend(commit) };
        }
        let site = &self.pool.site;
        let registration = self.registration();
        let scratch = site.scratch(registration.name());
        site.repo.register(registration, commit, None, &self.mirror.index_file(), &scratch)?;
        self.make_sparse(&registration.git_dir, "config.worktree")?;
        registration.link()
    }

    /// Gives it a new repository of its own, with its tree in the index and `head` as HEAD.
    pub fn lend(&self, head: &CommitId) -> Result<()> {
        self.mirror.lend(head).and_then(|()| self.make_sparse(&self.path().join(".git"), "config"))
    }

    /// The same for a command that is traced. Git reads any file that is not older than the index,
    /// which would make an input of it, so the index is dated ahead.
    pub(super) fn lend_for_trace(&mut self, head: &CommitId) -> Result<()> {
        self.lend(head)?;
        let index = self.path().join(".git/index");
        let ahead = SystemTime::now() + Duration::from_secs(1);
        std::fs::File::open(&index).and_then(|it| it.set_modified(ahead)).at("touch", index)
    }

    /// Gives a worker git with `base` as HEAD. Any `carried` work is staged, and its conflicts are
    /// unmerged paths.
    pub fn open_to_worker(&self, base: &CommitId, carried: Option<&Carried>) -> Result<()> {
        let base = carried.and_then(|it| it.head.as_ref()).unwrap_or(base);
        if self.is_lent() {
            self.lend(base)?;
        } else if let Some(carried) = carried {
            let stages = carried.conflicts.iter().flat_map(|it| it.stages.iter().flatten());
            self.pool.site.repo.hand_out_entries(stages)?;
            self.register(base)?;
        }
        let index = self.git().git_dir.join("index");
        let index = self.pool.site.repo.index(&index, self.path());
        carried.map_or(Ok(()), |carried| index.set_unmerged(&carried.conflicts))
    }

    /// Whether its commands get a lent repository, and not a worktree of the user's.
    pub fn is_lent(&self) -> bool {
        self.slot.role != Role::Work
    }

    /// What git is to its commands.
    pub fn git(&self) -> Registration {
        let own = || Registration { root: self.path().into(), git_dir: self.path().join(".git") };
        if self.is_lent() { own() } else { self.registration().clone() }
    }

    fn make_sparse(&self, git_dir: &Path, config: &str) -> Result<()> {
        let Some((visible, whole)) = self.mirror.tree().zip(self.whole.as_ref()) else {
            return Ok(());
        };
        self.pool.site.repo.make_sparse(git_dir, config, [visible, whole])
    }

    /// The slot's files as a change to `commit`, which it was brought to, and any reason why that
    /// must not land. `index` is the worker's, if it changed that.
    pub fn capture(
        &mut self,
        commit: &CommitId,
        placed: &Placed,
        index: &[IndexEntry],
    ) -> Result<(TreeId, Option<Flaw>)> {
        let (repo, (tree, flaw)) = (&self.pool.site.repo, self.mirror.capture(placed, index)?);
        let whole = repo.tree_of(commit)?;
        match self.mirror.tree().filter(|visible| **visible != whole) {
            Some(visible) => {
                let (tree, overwritten) = repo.carry_over([visible, &tree], &whole, index)?;
                let reason = "the step wrote over what its sparse slot left out, without `git sparse-checkout add`";
                Ok((tree, flaw.or(Flaw::if_any(reason, overwritten))))
            }
            None => Ok((tree, flaw)),
        }
    }

    /// Gives the slot back, as dropping it does, and tells of any trouble.
    pub fn release(mut self) -> Result<()> {
        self.give_back()
    }

    fn give_back(&mut self) -> Result<()> {
        if !matches!(self.owner.state, SlotState::Preparing(_) | SlotState::InUse(_)) {
            return Ok(());
        }
        let freed = match self.slot.role {
            Role::Layer => self.drop_upper(),
            _ => {
                self.open_up();
                Ok(())
            }
        };
        // To the user's git, an idle slot is not there. The next lease registers it afresh.
        let site = &self.pool.site;
        let parked = site.repo.park(self.registration(), &site.scratch(self.registration().name()));
        self.dependencies = None;
        // If this fails, the next command finds the slot abandoned and clears it.
        let idle = self.enter(SlotState::Idle);
        // The slot itself may be what is too much.
        let _ = self.lock.release().and_then(|()| self.pool.evict());
        self.base = None;
        freed.and(parked).and(idle)
    }

    /// Removes all that a layered slot's last job has written, except the index in its git dir.
    pub(super) fn drop_upper(&mut self) -> Result<()> {
        let old = self.dir().join("old");
        fs::remove_all(&old).and_then(|()| fs::own_dir(&old))?;
        let upper = Dir::open(self.dir())?.owned_child(b"tree")?;
        let written =
            fs::list(self.path()).into_iter().filter(|it| upper.is_some() && !it.ends_with(".git"));
        for (number, path) in written.chain([self.cache(), self.tmp(), self.packages()]).enumerate()
        {
            std::fs::rename(&path, old.join(number.to_string()))
                .or_else(|_| fs::remove_all(&path))?;
        }
        if upper.is_none() {
            fs::remove_all(self.path())?;
        }
        worktree::discard(&old, &self.pool.trash())
    }

    /// Lets the owner delete all that commands have left in the slot.
    fn open_up(&self) {
        let Ok(top) = Dir::open(self.path()) else { return };
        // A link may have taken the place of a folder on the way.
        let is_there = |it: &&Found| top.stat_path(&it.path).is_ok_and(|it| it.is_some());
        let others = self.mirror.last_scan().others.iter().filter(is_there);
        let others = others.map(|it| self.path().join(it.path.as_path()));
        for folder in others.chain([self.cache(), self.tmp(), self.packages()]) {
            fs::open_up(&folder);
        }
    }

    /// Moves the worktree's files to where the pool never touches them, for want of a better way
    /// to save them.
    pub fn set_aside(&mut self, run: &RunId) -> Result<PathBuf> {
        let kept = self.pool.root.join(KEPT);
        fs::own_dir(&kept)?;
        let place = kept.join(format!("{run}-{}", RunId::random()));
        std::fs::rename(self.path(), &place).at("keep", self.path())?;
        // It would point at the git dir of the slot's next user.
        let _ = fs::remove_file(&place.join(".git"));
        self.destroy()?;
        Ok(place)
    }

    /// Brings the worktree to `tree` and moves it, with its index, out of the pool for good. `None`
    /// if it cannot be moved there, and otherwise a time before any of its files was written.
    pub fn hand_over(
        &mut self,
        tree: &TreeId,
        to: &Registration,
        cancel: &CancelToken,
    ) -> Result<Option<SystemTime>> {
        if self.mirror.tree().is_none()
            || !Dir::open(self.dir())?.shares_mount_with(&Dir::open(&to.root)?)
        {
            return Ok(None);
        }
        // Its caches have the slot's path in them.
        self.mirror.sync(tree, &|_| Spare::No, &Quiet, cancel)?;
        fs::copy_with_time(&self.mirror.index_file(), &to.git_dir.join("index"))?;
        fs::sync_all(&[to.git_dir.join("index")])?;
        fs::remove_all(&self.path().join(".git"))?;
        std::fs::rename(to.root.join(".git"), self.path().join(".git"))
            .and_then(|()| std::fs::rename(self.path(), &to.root))
            .at("move a slot to", &to.root)?;
        let birth = self.owner.birth;
        self.destroy().map(|()| Some(birth))
    }

    /// Removes the slot and its registration.
    pub fn destroy(&mut self) -> Result<()> {
        let site = &self.pool.site;
        let registration = self.registration();
        site.repo.unregister(registration, &site.scratch(registration.name()))?;
        worktree::discard(&self.slot.dir, &self.pool.trash())?;
        self.owner.state = SlotState::Idle;
        Ok(())
    }

    /// Runs `prepare`. A slot that cannot be cleaned is replaced by a new one, and it runs again.
    pub(super) fn or_start_over<T>(
        &mut self,
        with: &Preparation<'_>,
        prepare: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let was_used = self.path().symlink_metadata().is_ok();
        match prepare(self) {
            Err(error @ (Error::Io { .. } | Error::Worktree { .. })) if was_used => {
                with.events
                    .warn(format!("a slot is replaced, because it could not be cleaned: {error}"));
                self.start_over()?;
                prepare(self)
            }
            result => result,
        }
    }

    /// Replaces the slot by an empty one, and keeps the lease.
    fn start_over(&mut self) -> Result<()> {
        let state = self.owner.state.clone();
        self.destroy()?;
        fs::own_dir(&self.slot.dir)?;
        self.owner = Owner::new();
        self.mirror = Mirror::open(&self.pool.site.repo, self.path(), self.dir());
        self.enter(state)
    }

    pub(super) fn save_owner(&self) -> Result<()> {
        fs::replace_json(&self.slot.owner_file(), &self.owner)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.give_back();
    }
}

/// The pool's folder for the files that could not be saved in git.
const KEPT: &str = "kept";

impl Pool {
    /// Where [`Lease::set_aside`] has put the files of `run`, if it has.
    pub fn kept_files(&self, run: &RunId) -> Option<PathBuf> {
        let is_its = |path: &PathBuf| {
            path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(run.as_str()))
        };
        fs::list(&self.root.join(KEPT)).into_iter().find(is_its)
    }
}
