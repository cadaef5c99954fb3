//! Opening up what a scan did not know, down to the files that git does not ignore.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::path::Path;

use super::Found;
use crate::error::{Error, Result};
use crate::fs::{Dir, FileKind};
use crate::git::Repo;
use crate::ids::TreeId;
use crate::path::RepoPath;

/// A new file above this size is not stored in the repository.
pub(super) const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_FILES: usize = 500_000;
/// How a `CACHEDIR.TAG` begins.
const CACHE_SIGNATURE: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";

#[derive(Debug, Default)]
pub(super) struct Untracked {
    pub files: Vec<Found>,
    /// The outermost ignored things.
    pub ignored: Vec<Found>,
    /// Folders with a `.git` of their own.
    pub repositories: Vec<RepoPath>,
    pub unreadable: Vec<RepoPath>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InnerRepositories {
    /// The user's own: none of treegate's business.
    PassOver,
    /// A step's: the files in them are its work.
    Enter,
}

/// `judge` says of each thing whether it is ignored.
pub(super) fn untracked(
    root: &Path,
    mut level: Vec<Found>,
    inner: InnerRepositories,
    judge: &mut dyn FnMut(&[Found]) -> Result<Vec<bool>>,
) -> Result<Untracked> {
    let top = Dir::open(root)?;
    let mut found = Untracked::default();
    while !level.is_empty() {
        let is_git = |entry: &mut Found| entry.path.name() == b".git";
        found.repositories.extend(level.extract_if(.., is_git).map(|entry| entry.path.parent()));
        let ignored = judge(&level)?;
        for (entry, is_ignored) in std::mem::take(&mut level).into_iter().zip(ignored) {
            if is_ignored {
                found.ignored.push(entry);
            } else if entry.stat.is_blob() {
                found.files.push(entry);
            } else if entry.stat.kind == FileKind::Folder {
                let Ok(inside) = list(&top, &entry.path) else {
                    found.unreadable.push(entry.path);
                    continue;
                };
                let has = |name: &[u8]| {
                    inner == InnerRepositories::PassOver
                        && inside.iter().any(|it| it.path.name() == name)
                };
                if has(b".git") {
                    found.repositories.push(entry.path);
                } else if has(b"pyvenv.cfg") {
                    // A copy of a virtual environment is of no use, and Python 3.13 has git ignore it too.
                    found.ignored.push(entry);
                } else {
                    level.extend(inside);
                }
            }
            if found.files.len() + level.len() > MAX_FILES {
                return Err(Error::refused(format!(
                    "{} has more than {MAX_FILES} untracked files; add the generated ones to .gitignore",
                    root.display()
                )));
            }
        }
    }
    Ok(found)
}

/// Takes out of the new `files` all that is in a folder which calls itself a cache, and which `tree` lacks. Returns those folders.
pub(super) fn leave_out_caches(
    files: &mut Vec<Found>,
    (repo, tree): (&Repo, &TreeId),
    root: &Path,
) -> Result<BTreeSet<RepoPath>> {
    let top = Dir::open(root)?;
    let mut caches = BTreeSet::new();
    for tag in files
        .iter()
        .filter(|it| it.path.name() == b"CACHEDIR.TAG" && it.stat.kind == FileKind::File)
    {
        let folder = tag.path.parent();
        let mut start = [0; CACHE_SIGNATURE.len()];
        let file = top.descend(&folder)?.and_then(|it| it.open_file(tag.path.name()).ok());
        let is_tag = file.is_some_and(|mut it| it.read_exact(&mut start).is_ok())
            && start == CACHE_SIGNATURE;
        if is_tag && !folder.is_root() && !repo.has_anything(tree, &folder)? {
            caches.insert(folder);
        }
    }
    files.retain(|it| !it.path.is_within_any(&caches));
    Ok(caches)
}

/// Whether `path` is one of the outermost `ignored` things, or lies beneath one.
pub(crate) fn among(ignored: &[Found]) -> impl Fn(&RepoPath) -> bool {
    let ignored: HashSet<_> = ignored.iter().map(|found| &found.path).collect();
    move |path| {
        !ignored.is_empty()
            && (ignored.contains(path) || path.ancestors().any(|folder| ignored.contains(&folder)))
    }
}

pub(crate) fn list(top: &Dir, folder: &RepoPath) -> Result<Vec<Found>> {
    let Some(dir) = top.descend(folder)? else { return Ok(Vec::new()) };
    let mut entries = Vec::new();
    for name in dir.names()? {
        entries.extend(dir.stat(&name)?.map(|stat| Found { path: folder.join(&name), stat }));
    }
    Ok(entries)
}

/// Every file and link at or beneath `path`, ignored or not, in order.
pub(crate) fn files_within(top: &Dir, path: &RepoPath) -> Result<Vec<Found>> {
    let mut pending =
        Vec::from_iter(top.stat_path(path)?.map(|stat| Found { path: path.clone(), stat }));
    let mut files = Vec::new();
    while let Some(entry) = pending.pop() {
        match entry.stat.kind {
            FileKind::Folder => pending.extend(list(top, &entry.path)?),
            _ => files.push(entry),
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}
