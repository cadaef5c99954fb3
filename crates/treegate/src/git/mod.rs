//! The only code that knows git's commands.
//!
//! Every call names the git dir and the work tree, so a slot's `.git` file is never trusted, and
//! reads `-z` output as bytes.

mod bases;
mod branches;
mod command;
mod commit;
mod conflicts;
mod damage;
mod diff;
mod dropped;
mod durable;
mod entry;
mod files;
mod grep;
mod harmless;
mod hash;
mod hooks;
mod ignore;
mod index;
mod index_file;
mod inherit;
mod lend;
mod lines;
mod links;
mod listing;
mod loose;
mod markers;
mod merge;
mod merge_folder;
mod objects;
mod output;
mod overruled;
mod partial;
mod patch;
mod private;
mod programs;
mod refs;
mod remotes;
mod series;
mod settings;
#[cfg(feature = "remote")]
mod shallow;
mod sparse;
mod store;
mod sweep;
mod transfer;
mod tree;
mod users_index;
mod worktrees;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;

pub(crate) use self::ignore::ignores_itself;
pub(crate) use commit::{Author, UNCOMMITTED};
pub(crate) use conflicts::{Conflict, Merged, before_moved_aside};
pub(crate) use diff::Difference;
pub(crate) use entry::{Entry, Mode};
use hash::Hash;
pub(crate) use hooks::{Hook, Hooks, HooksFolder};
pub(crate) use index::{Index, IndexEntry};
pub(crate) use lend::{lent_commits, lent_file, lent_head};
pub(crate) use lines::Lines;
pub(crate) use overruled::Versions;
pub(crate) use refs::{Head, RefName};
pub(crate) use remotes::{Push, RemoteBranch, RemoteHeads};
pub(crate) use series::Node;
pub(crate) use sparse::Cone;
pub(crate) use store::PRIVATE_OBJECTS;
pub(crate) use worktrees::Registration;

use crate::error::{Error, Result};
use crate::process;

/// A file above this size is only ever streamed: it is not diffed as text, and not merged.
const LARGE_FILE: u64 = 16 << 20;

/// A repository, as seen from one of its worktrees.
#[derive(Clone)]
pub(crate) struct Repo(Arc<Inner>);

pub(crate) struct Inner {
    pub work_tree: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
    hash: Hash,
    store: Option<store::Store>,
    settings: Mutex<Option<Arc<settings::Settings>>>,
    reader: objects::Reader,
    trees: listing::Cache,
}

impl std::ops::Deref for Repo {
    type Target = Inner;

    fn deref(&self) -> &Inner {
        &self.0
    }
}

impl Repo {
    /// The repository and worktree that hold the folder `start`.
    pub fn discover(start: &Path) -> Result<Self> {
        let mut command = process::helper("git");
        command.env("LC_ALL", "C").arg("-C").arg(start);
        command.args(["rev-parse", "--path-format=absolute", "--show-object-format"]);
        command.args(["--show-toplevel", "--git-dir", "--git-common-dir"]);
        let output = command.output().map_err(not_started)?;
        let said = output.stderr.to_str_lossy();
        let shown = start.display();
        let lines: Vec<_> = output.stdout.split_str("\n").collect();
        let path = |line: &[u8]| PathBuf::from(OsStr::from_bytes(line));
        match lines[..] {
            [format, work_tree, git_dir, common_dir, b""] if output.status.success() => {
                let hash = if format == b"sha256" { Hash::Sha256 } else { Hash::Sha1 };
                Ok(Self::new(&path(work_tree), &path(git_dir), &path(common_dir), hash))
            }
            _ if said.contains("not a git repository") => Err(Error::refused(format!(
                "{shown} is not a git repository; run treegate inside one, or make one with `git init`"
            ))),
            _ if said.contains("must be run in a work tree") => Err(Error::refused(format!(
                "{shown} is a bare repository or a git folder; run treegate inside one of its worktrees"
            ))),
            _ if output.status.success() => check_version().and(Err(Error::refused(
                "the repository's path has a line break in it; rename that folder",
            ))),
            _ => Err(Error::git("rev-parse", said.trim())),
        }
    }

    /// The repository whose worktree is exactly `root`, if there is one.
    pub fn at(root: &Path) -> Option<Self> {
        let found = root.join(".git").exists().then(|| Self::discover(root).ok())??;
        (found.work_tree == root).then_some(found)
    }

    /// The same repository without a worktree, for work on refs and objects alone.
    pub fn at_common_dir(&self) -> Self {
        Self::new(&self.common_dir, &self.common_dir, &self.common_dir, self.hash)
    }

    fn new(work_tree: &Path, git_dir: &Path, common_dir: &Path, hash: Hash) -> Self {
        Self(Arc::new(Inner {
            work_tree: work_tree.to_owned(),
            git_dir: git_dir.to_owned(),
            common_dir: common_dir.to_owned(),
            hash,
            store: store::Store::find(common_dir),
            settings: Mutex::default(),
            reader: objects::Reader::default(),
            trees: listing::Cache::default(),
        }))
    }

    /// The operation that the user has left half-done in this worktree, if any.
    pub fn operation_in_progress(&self) -> Result<Option<&'static str>> {
        for (marker, operation) in [
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ] {
            // A reftable holds the last two, which are otherwise files.
            let in_reftable = marker.ends_with("_HEAD") && self.uses_reftable();
            if self.git_dir.join(marker).exists() || in_reftable && self.lookup(marker)?.is_some() {
                return Ok(Some(operation));
            }
        }
        Ok(None)
    }

    pub fn refuse_if_mid_operation(&self) -> Result<()> {
        self.operation_in_progress()?.map_or(Ok(()), |operation| {
            Err(Error::refused(format!(
                "the checkout is in the middle of a {operation}; finish it or run `git {operation} --abort`"
            )))
        })
    }

    pub fn uses_reftable(&self) -> bool {
        self.common_dir.join("reftable").is_dir()
    }

    /// The object folders that this repository borrows from.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let objects = self.users_objects();
        let listed = std::fs::read(objects.join("info/alternates")).unwrap_or_default();
        let resolve = |line: &[u8]| objects.join(OsStr::from_bytes(line)).canonicalize().ok();
        listed.lines().filter_map(resolve).collect()
    }
}

/// Git's version, if treegate can work with it.
pub(crate) fn check_version() -> Result<String> {
    let output = process::helper("git").arg("version").output().map_err(not_started)?;
    let text = output.stdout.to_str_lossy();
    let version = text.split_whitespace().nth(2).unwrap_or_default();
    if is_before(version, [2, 38]) {
        return Err(Error::refused(format!("treegate needs git 2.38 or later; this is {version}")));
    }
    Ok(version.to_owned())
}

fn is_before(version: &str, other: [u32; 2]) -> bool {
    version.split('.').map_while(|part| part.parse::<u32>().ok()).lt(other)
}

fn not_started(error: std::io::Error) -> Error {
    Error::refused(format!("cannot start git: {error}; install git 2.38 or later"))
}
