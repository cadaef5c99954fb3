//! The manifest for the user's index, made from a copy of that index.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Found;
use super::folder::{Folder, Known};
use super::manifest::Manifest;
use super::scan::{FolderModes, scan};
use crate::error::Result;
use crate::fs::{self, Stamp, Time};
use crate::git::{Difference, Entry, Index, IndexEntry, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

/// With more new entries than this, taking git's word for them is quicker than reading their files.
const MAX_CARRIED_OVER: usize = 1000;

/// Brings `previous` up to date with the user's index. If that cannot be done, it makes a new
/// manifest, which has no `conversion` yet. `stamp` is the index's, taken before this call.
pub(super) fn seed(
    repo: &Repo,
    store: &Path,
    stamp: Option<Stamp>,
    mut previous: Option<Manifest>,
) -> Result<Manifest> {
    let (seen, mark) = (store.join("seen-index"), store.join("seen-index.json"));
    let before = previous.as_ref().and_then(|known| {
        let bytes = fs::read(&seen).ok()??;
        (fs::read_json(&mark) == Some((known.index, known.tree.clone(), digest(&bytes))))
            .then_some(bytes)
    });
    fs::remove_file(&mark)?;
    let now = match stamp {
        Some(_) => {
            fs::copy_with_time(&repo.git_dir.join("index"), &seen).and_then(|()| fs::read(&seen))?
        }
        None => None,
    };
    let now_digest = now.as_deref().map(digest);
    let differences = before.zip(now).and_then(|(before, now)| repo.index_differences(before, now));
    let is_small = |all: &BTreeMap<RepoPath, _>| {
        all.len() <= MAX_CARRIED_OVER && !all.keys().any(RepoPath::is_attributes)
    };
    let manifest = match differences.filter(is_small).and_then(|it| Some((previous.take()?, it))) {
        Some((known, differences)) => follow_index(repo, known, stamp, &differences)?,
        None => seed_by_git(repo, store, stamp.map(|it| (it, seen.as_path())), previous)?,
    };
    now_digest.map(|it| fs::replace_json(&mark, &(stamp, &manifest.tree, it))).transpose()?;
    Ok(manifest)
}

fn digest(index: &[u8]) -> String {
    blake3::hash(index).to_hex().to_string()
}

/// Only the files whose entries git has touched are read again.
fn follow_index(
    repo: &Repo,
    mut known: Manifest,
    stamp: Option<Stamp>,
    differences: &BTreeMap<RepoPath, Option<Entry>>,
) -> Result<Manifest> {
    differences
        .iter()
        .filter(|(_, entry)| entry.is_none())
        .for_each(|(path, _)| _ = known.remove(path));
    for (path, entry) in differences.iter().filter_map(|(path, entry)| Some((path, entry.clone()?)))
    {
        known.set(path, unread(&IndexEntry::plain(path.clone(), entry)));
    }
    let tree =
        repo.edit(&known.tree, differences.iter().map(|(path, entry)| (path, entry.as_ref())))?;
    (known.tree, known.index) = (tree, stamp);
    Ok(known)
}

/// `users` is the stamp of the user's index, and a copy of it.
fn seed_by_git(
    repo: &Repo,
    store: &Path,
    users: Option<(Stamp, &Path)>,
    previous: Option<Manifest>,
) -> Result<Manifest> {
    let copy = store.join("index");
    let index = repo.index(&copy, &repo.work_tree).emptied()?;
    let stamp =
        users.map(|(stamp, file)| fs::copy_with_time(file, &copy).map(|()| stamp)).transpose()?;
    let entries = index.entries()?;
    let tree = index_tree(repo, index, &entries)?;
    let differences =
        previous.as_ref().and_then(|it| repo.diff(Some(&it.tree), &tree).ok()).filter(|all| {
            all.len() <= MAX_CARRIED_OVER && !all.iter().any(|it| it.path.is_attributes())
        });
    let manifest = match previous.zip(differences) {
        Some((mut known, differences)) => {
            carry_over(&mut known, &differences, &entries, index.unsure()?);
            (known.tree, known.index) = (tree, stamp);
            known
        }
        None => Manifest::new(tree, stamp, "", ask_git(repo, index, stamp, &entries)?),
    };
    fs::remove_file(&copy).map(|()| manifest)
}

/// A tree has no room for unmerged or merely intended entries. Any plain entry will do in their
/// place, since git doubts these files, and they get read.
fn index_tree(repo: &Repo, index: Index<'_>, entries: &[IndexEntry]) -> Result<TreeId> {
    let unmerged = entries.iter().filter(|it| it.unmerged);
    let unmerged: BTreeMap<_, _> = unmerged.map(|it| (&it.path, Some(&it.entry))).collect();
    // Removing a path first takes all its stages away.
    index.set(unmerged.keys().map(|path| (*path, None)).chain(unmerged.clone()))?;
    // An intended entry looks like that of an empty file, and `write-tree` leaves it out.
    let empty = repo.empty_blob();
    let intended = entries.iter().filter(|it| it.entry.id == empty && !it.unmerged);
    repo.edit(&index.write_tree()?, intended.map(|it| (&it.path, Some(&it.entry))))
}

/// What is known of a file still holds if its entry is the same and git does not doubt it.
fn carry_over(
    known: &mut Manifest,
    differences: &[Difference],
    entries: &[IndexEntry],
    mut doubted: BTreeSet<RepoPath>,
) {
    let sparse = known.root.sparse_files();
    for Difference { path, new, .. } in differences {
        match new {
            Some(_) => _ = doubted.insert(path.clone()),
            None => _ = known.remove(path),
        }
    }
    for entry in entries {
        let state = unread(entry);
        if doubted.contains(&entry.path) || sparse.contains(&entry.path) != (state == Known::Sparse)
        {
            known.set(&entry.path, state);
        }
    }
}

/// Only the files that git doubts are left to be read.
fn ask_git(
    repo: &Repo,
    index: Index<'_>,
    stamp: Option<Stamp>,
    entries: &[IndexEntry],
) -> Result<Folder> {
    let mut known = Folder::default();
    let now = Time::now();
    entries.iter().for_each(|entry| known.set(&entry.path, unread(entry)));
    // Stamps are taken before git's verdict, so a write after it shows as a change.
    let found = scan(&repo.work_tree, &mut known, FolderModes::Leave, None)?.changed;
    let unsure = index.unsure()?;
    let unchecked = entries.iter().filter(|it| it.skip_worktree || it.assume_unchanged);
    let unchecked: BTreeSet<&RepoPath> = unchecked.map(|entry| &entry.path).collect();
    for Found { path, stat } in found {
        // Git compares whole seconds, so it can miss a write that followed the index closely.
        let older = stamp.is_some_and(|index| stat.stamp.changed <= index.changed);
        if older
            && stat.stamp.is_settled(now)
            && !unsure.contains(&path)
            && !unchecked.contains(&path)
        {
            known.set(&path, Known::At(stat.stamp));
        }
    }
    Ok(known)
}

/// What the entry alone says of its file.
fn unread(entry: &IndexEntry) -> Known {
    match entry.entry.mode {
        Mode::Submodule => Known::Submodule,
        _ if entry.skip_worktree => Known::Sparse,
        _ => Known::Unsure,
    }
}
