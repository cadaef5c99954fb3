//! The user's edits on top of their index, remembered so that each is stored only once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Found, cache};
use crate::error::Result;
use crate::fs::{self, Stamp, Time};
use crate::git::{Entry, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

const FILE: &str = "edits";

#[derive(Serialize, Deserialize)]
pub(super) struct UserEdits {
    /// What the index held, and a key for the rules by which the files were converted.
    index_tree: TreeId,
    conversion: String,
    edits: BTreeMap<RepoPath, Edit>,
    /// `index_tree` with the edits.
    pub tree: TreeId,
}

#[derive(Serialize, Deserialize)]
struct Edit {
    entry: Option<Entry>,
    /// The file gives that entry while it has this stamp.
    stamp: Option<Stamp>,
}

/// How the checkout differs from `index_tree` now.
pub(super) struct Differing<'a> {
    pub index_tree: &'a TreeId,
    pub conversion: &'a str,
    pub files: Vec<&'a Found>,
    /// What needs no reading: deletions, and the commits of submodules.
    pub entries: BTreeMap<RepoPath, Option<Entry>>,
    /// A time from before the files were examined.
    pub since: Time,
}

impl UserEdits {
    /// `None` also if an object that it names is gone, as after a power cut.
    pub fn load(repo: &Repo, store: &Path) -> Option<Self> {
        let (edits, _) = cache::load::<Self>(&store.join(FILE))?;
        repo.require_change(&edits.index_tree, &edits.tree).is_ok().then_some(edits)
    }

    pub fn discard(store: &Path) -> Result<()> {
        fs::remove_file(&store.join(FILE))
    }

    /// The overlay for `now`, which reads only the files that `before` does not vouch for.
    pub fn update(
        repo: &Repo,
        store: &Path,
        before: Option<Self>,
        now: Differing<'_>,
    ) -> Result<Self> {
        let conversion = now.conversion.to_owned();
        // `git gc` may have taken its objects.
        let mut before = match before {
            Some(before)
                if before.conversion == conversion && repo.has_object(&before.tree.0)? =>
            {
                before
            }
            _ => Self {
                index_tree: now.index_tree.clone(),
                conversion: conversion.clone(),
                edits: BTreeMap::new(),
                tree: now.index_tree.clone(),
            },
        };
        // How a file is stored depends on its entry in the index.
        let index_changed = before.index_tree != *now.index_tree;
        if index_changed {
            match repo.diff(Some(&before.index_tree), now.index_tree) {
                Ok(differences) if !differences.iter().any(|it| it.path.is_attributes()) => {
                    differences.iter().for_each(|it| _ = before.edits.remove(&it.path))
                }
                _ => before.edits.clear(),
            }
        }
        let mut unread = Vec::new();
        let mut kept = 0;
        for file in &now.files {
            match before.stored(file) {
                Some(_) => kept += 1,
                None => unread.push(*file),
            }
        }
        let is_set = |(path, entry): (&RepoPath, &Option<Entry>)| {
            before.edits.get(path).is_some_and(|edit| edit.entry == *entry)
        };
        let has_no_others = before.edits.len() == kept + now.entries.len();
        if !index_changed && unread.is_empty() && has_no_others && now.entries.iter().all(is_set) {
            return Ok(before);
        }

        let unread: BTreeSet<_> = unread.iter().map(|file| file.path.clone()).collect();
        let onto = repo.without_attributes(now.index_tree, now.entries.keys())?;
        let mut read =
            repo.store_files(&repo.work_tree, &onto, &unread, &store.join("scratch-index"))?;
        let plain =
            now.entries.into_iter().map(|(path, entry)| (path, Edit { entry, stamp: None }));
        let files = now.files.iter().map(|file| {
            let entry = match unread.contains(&file.path) {
                true => read.remove(&file.path),
                false => before.stored(file).cloned(),
            };
            let stamp =
                Some(file.stat.stamp).filter(|it| entry.is_some() && it.is_settled(now.since));
            (file.path.clone(), Edit { entry, stamp })
        });
        let edits: BTreeMap<_, _> = plain.chain(files).collect();
        let entries = edits.iter().map(|(path, edit)| (path, edit.entry.as_ref()));
        let after = Self {
            tree: repo.edit(now.index_tree, entries)?,
            index_tree: now.index_tree.clone(),
            conversion,
            edits,
        };
        cache::save(&store.join(FILE), &after).map(|_| after)
    }

    /// The entry that `file` gives, if it is known to be as it was when it was read.
    pub fn stored(&self, file: &Found) -> Option<&Entry> {
        self.edits
            .get(&file.path)
            .filter(|edit| edit.stamp == Some(file.stat.stamp))?
            .entry
            .as_ref()
    }
}
