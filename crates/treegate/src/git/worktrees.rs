//! Worktree registrations, read and written in the layout of gitrepository-layout(5).
//!
//! `git worktree add` builds a registration in place, and every git command that meets it
//! half-built fails. Here it is built aside and renamed in, and renamed out before it is deleted.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{RefName, Repo};
use crate::error::{Context, Result};
use crate::fs::{self, Dir};
use crate::ids::CommitId;

/// What git knows of one worktree.
#[derive(Clone, Debug)]
pub(crate) struct Registration {
    pub root: PathBuf,
    pub git_dir: PathBuf,
}

impl Registration {
    pub fn name(&self) -> &str {
        self.git_dir.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    /// The file that is there if treegate has made it for a branch.
    pub fn named_record(&self) -> PathBuf {
        self.git_dir.join("treegate.json")
    }

    pub fn is_named(&self) -> bool {
        self.named_record().exists()
    }

    /// Its repository, if it is a named worktree that is on `branch` and has no changes.
    pub fn named_and_clean_on(&self, branch: &RefName) -> Result<Option<Repo>> {
        let Some(repo) = self.is_named().then(|| Repo::at(&self.root)).flatten() else {
            return Ok(None);
        };
        let is_clean = repo.head()?.branch.as_ref() == Some(branch) && repo.status()?.is_empty();
        Ok(is_clean.then_some(repo))
    }

    /// Whether someone has asked git to leave it alone.
    pub fn is_locked(&self) -> bool {
        self.git_dir.join("locked").exists()
    }

    /// Whether git can read it. One that it cannot breaks `git worktree`, `git fsck` and more.
    pub fn is_whole(&self) -> bool {
        let filled = |name| self.git_dir.join(name).metadata().is_ok_and(|file| file.len() > 0);
        ["commondir", "gitdir", "HEAD"].into_iter().all(filled)
    }

    /// Git does not sync every index that it writes, and an empty one stops `git fsck` and `git gc`.
    pub fn remove_empty_index(&self) {
        let index = self.git_dir.join("index");
        if fs::Stat::of(&index).is_some_and(|stat| stat.size == 0) {
            let _ = fs::remove_file(&index);
        }
    }

    /// Writes the `.git` file in its root, unless that is right already.
    pub fn link(&self) -> Result<()> {
        let text = [b"gitdir: ", self.git_dir.as_os_str().as_bytes(), b"\n"].concat();
        let folder = Dir::open(&self.root)?;
        let file = self.root.join(".git");
        let plausible =
            |stat: fs::Stat| stat.kind == fs::FileKind::File && stat.size == text.len() as u64;
        if folder.stat(b".git")?.is_some_and(plausible)
            && std::fs::read(&file).is_ok_and(|now| now == text)
        {
            return Ok(());
        }
        folder.remove_all(b".git")?;
        std::fs::write(&file, text).at("write", &file)
    }

    /// The branches that it is rebasing or bisecting.
    pub(super) fn branches_under_way(&self) -> impl Iterator<Item = RefName> {
        let read = |(file, prefix): (&str, &str)| {
            let text = std::fs::read(self.git_dir.join(file)).ok()?;
            let name = RefName(format!("{prefix}{}", text.trim_ascii().to_str_lossy()));
            name.branch_name().is_some().then_some(name)
        };
        [
            ("rebase-merge/head-name", ""),
            ("rebase-apply/head-name", ""),
            ("BISECT_START", "refs/heads/"),
        ]
        .into_iter()
        .filter_map(read)
    }
}

impl Repo {
    /// The main worktree, unless the repository is bare.
    pub fn main_worktree(&self) -> Option<Registration> {
        let root = if self.git_dir == self.common_dir {
            self.work_tree.clone()
        } else {
            if self.is_bare() {
                return None;
            }
            match self.main_setting("core.worktree") {
                Some(path) => self
                    .common_dir
                    .join(OsStr::from_bytes(path.trim_ascii()))
                    .canonicalize()
                    .ok()?,
                None => self
                    .common_dir
                    .parent()
                    .filter(|_| self.common_dir.ends_with(".git"))?
                    .to_owned(),
            }
        };
        Some(Registration { root, git_dir: self.common_dir.clone() })
    }

    pub(super) fn is_bare(&self) -> bool {
        self.main_setting("core.bare").is_some_and(|value| value.starts_with(b"true"))
    }

    /// A setting of the main worktree. With `extensions.worktreeConfig` it may be in a file of its own.
    fn main_setting(&self, key: &str) -> Option<Vec<u8>> {
        let files = ["config.worktree", "config"].map(|name| self.common_dir.join(name));
        let read =
            |file| self.git_without_hooks("config").arg("--file").arg(file).arg(key).run().ok();
        files.iter().filter(|file| file.exists()).find_map(read)
    }

    /// Every linked worktree, whole or not. One with no recorded folder has an empty `root`.
    pub fn linked_worktrees(&self) -> Vec<Registration> {
        let read = |git_dir: PathBuf| {
            let link = std::fs::read(git_dir.join("gitdir")).unwrap_or_default();
            let link = Path::new(OsStr::from_bytes(link.strip_suffix(b"\n").unwrap_or(&link)));
            let root = match link.parent() {
                Some(root) if root.is_relative() => git_dir.join(root).canonicalize().ok(),
                root => root.map(Path::to_owned),
            };
            Registration { root: root.unwrap_or_default(), git_dir }
        };
        fs::list(&self.common_dir.join("worktrees"))
            .into_iter()
            .filter(|path| path.is_dir())
            .map(read)
            .collect()
    }

    pub fn worktrees(&self) -> Vec<Registration> {
        self.main_worktree().into_iter().chain(self.linked_worktrees()).collect()
    }

    pub fn registration(&self, name: &str, root: &Path) -> Registration {
        Registration {
            root: root.to_owned(),
            git_dir: self.common_dir.join("worktrees").join(name),
        }
    }

    pub fn commit_of(&self, worktree: &Registration) -> Result<Option<CommitId>> {
        let name = if worktree.git_dir == self.common_dir {
            "main-worktree/HEAD".to_owned()
        } else {
            format!("worktrees/{}/HEAD", worktree.name())
        };
        self.find(&RefName(name))
    }

    /// Its branch, or the one that it is rebasing or bisecting.
    pub fn branch_of(&self, worktree: &Registration) -> Result<Option<RefName>> {
        Ok(self.symbolic_head(&worktree.git_dir)?.or_else(|| worktree.branches_under_way().next()))
    }

    /// The worktree that has `branch` checked out.
    pub fn worktree_on(&self, branch: &RefName) -> Result<Option<Registration>> {
        for worktree in self.worktrees() {
            if self.branch_of(&worktree)?.as_ref() == Some(branch) {
                return Ok(Some(worktree));
            }
        }
        Ok(None)
    }

    /// Registers `worktree` afresh, in place of any registration of that name, on `branch` or
    /// detached at `commit`. `scratch` is a free name beside the git dir that only the caller uses.
    /// The worktree's own folder is left to [`Registration::link`].
    pub fn register(
        &self,
        worktree: &Registration,
        commit: &CommitId,
        branch: Option<&RefName>,
        index: &Path,
        scratch: &Path,
    ) -> Result<()> {
        self.hand_out(commit, None)?;
        self.sync_objects()?;
        fs::remove_all(scratch)?;
        fs::own_dir(scratch)?;
        let write =
            |name: &str, text: &[u8]| fs::replace(&scratch.join(name), &[text, b"\n"].concat());
        let config = self.per_worktree_config();
        if !config.is_empty() {
            write("config.worktree", &config)?;
        }
        self.link_filter_files(scratch, "../..".as_ref());
        write("gitdir", worktree.root.join(".git").as_os_str().as_bytes())?;
        if self.uses_reftable() {
            write("commondir", self.common_dir.as_os_str().as_bytes())?;
            write("HEAD", b"ref: refs/heads/.invalid")?;
            fs::own_dir(&scratch.join("reftable"))?;
            let git = match branch {
                Some(branch) => self.git("symbolic-ref").args(["HEAD", branch.as_str()]),
                None => self.git("update-ref").args(["--no-deref", "HEAD", commit.as_str()]),
            };
            git.env("GIT_DIR", scratch).run()?;
        } else {
            let head =
                branch.map_or(commit.to_string(), |branch| format!("ref: {}", branch.as_str()));
            write("HEAD", head.as_bytes())?;
        }
        write("commondir", b"../..")?;
        if index.exists() {
            // Most of an old index is still right, and need not be written again. A `git gc` may be
            // reading the last one, so two take turns.
            if let Ok(old) = Dir::open(&worktree.git_dir).or_else(|_| Dir::open(&parked(scratch))) {
                let new = Dir::open(scratch)?;
                let _ = old.move_to(b"last-index", &new, b"index");
                let _ = old.move_to(b"index", &new, b"last-index");
            }
            fs::copy_with_time(index, &scratch.join("index"))?;
        }

        // An empty file in any registration stops `git fsck` and `git gc` in the whole repository.
        let mut files = ["gitdir", "commondir", "HEAD", "index", "reftable", ""]
            .map(|it| scratch.join(it))
            .to_vec();
        files.extend(index.exists().then(|| index.to_owned()));
        fs::sync_all(&files)?;

        let folder = self.common_dir.join("worktrees");
        // Git removes this folder whenever it finds it empty.
        if !folder.exists() {
            fs::own_dir(&folder)?;
        }
        let here = rustix::fs::CWD;
        let swap = rustix::fs::RenameFlags::EXCHANGE;
        if rustix::fs::renameat_with(here, scratch, here, &worktree.git_dir, swap).is_err() {
            fs::remove_all(&worktree.git_dir)?;
            std::fs::rename(scratch, &worktree.git_dir).at("create", &worktree.git_dir)?;
        }
        fs::remove_all(scratch)?;
        fs::remove_all(&parked(scratch))
    }

    /// Takes the registration out of git's sight, and keeps its index for the next [`register`](Self::register).
    pub fn park(&self, worktree: &Registration, scratch: &Path) -> Result<()> {
        if worktree.git_dir.symlink_metadata().is_err() {
            return Ok(());
        }
        fs::remove_all(&parked(scratch))?;
        std::fs::rename(&worktree.git_dir, parked(scratch)).at("remove", &worktree.git_dir)
    }

    pub fn unregister(&self, worktree: &Registration, scratch: &Path) -> Result<()> {
        self.park(worktree, scratch)?;
        fs::remove_all(&parked(scratch))
    }
}

fn parked(scratch: &Path) -> PathBuf {
    scratch.with_extension("parked")
}
