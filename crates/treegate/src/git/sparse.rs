//! A sparse checkout's cone, and the part of a tree that lies in it.
//!
//! Slots of a sparse checkout hold that part, which is a tree like any other. Only the index that
//! their commands get knows of the rest, with one entry for each folder that is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bstr::ByteSlice;

use super::index_file::IndexFile;
use super::{Difference, Entry, IndexEntry, Mode, Repo};
use crate::error::{Context, Result};
use crate::fs;
use crate::ids::TreeId;
use crate::path::RepoPath;

const SETTINGS: &str = "[core]\n\tsparseCheckout = true\n\tsparseCheckoutCone = true\n[advice]\n\tsparseIndexExpanded = false\n";

#[derive(Clone, Debug)]
pub(crate) struct Cone {
    /// The folders that are in it with all that they hold.
    whole: BTreeSet<RepoPath>,
    /// The folders whose own files are in it.
    parents: BTreeSet<RepoPath>,
}

impl Repo {
    /// `None` unless the checkout is sparse in cone mode.
    pub fn cone(&self) -> Option<Cone> {
        let settings = self.settings();
        // Treegate's own git commands have these switched off.
        let users = || settings.all.iter().filter(|it| it.is_local || it.is_per_worktree);
        let is_on = |key| users().rfind(|it| it.key == key).is_some_and(|it| it.is_on());
        (is_on("core.sparsecheckout") && is_on("core.sparsecheckoutcone")).then_some(())?;
        let mut whole = BTreeSet::new();
        let mut parents = BTreeSet::new();
        let folder = |text: &[u8]| {
            RepoPath::new(
                text.split_str("\\\\")
                    .map(|it| it.replace("\\", ""))
                    .collect::<Vec<_>>()
                    .join(&b'\\'),
            )
        };
        for line in std::fs::read(self.git_dir.join("info/sparse-checkout")).ok()?.lines() {
            if let Some(parent) = line.strip_prefix(b"!/").and_then(|it| it.strip_suffix(b"/*/")) {
                parents.extend(whole.take(&folder(parent)));
            } else if !matches!(line, b"/*" | b"!/*/" | b"") {
                whole.insert(folder(line.strip_prefix(b"/")?.strip_suffix(b"/")?));
            }
        }
        Some(Cone { whole, parents })
    }

    /// `tree` without the folders that are outside the `cone` and hold none of the `wanted` paths.
    pub fn within_cone(&self, tree: &TreeId, cone: &Cone, wanted: &[RepoPath]) -> Result<TreeId> {
        let needed: BTreeSet<_> = wanted.iter().flat_map(RepoPath::ancestors).collect();
        let is_kept = |folder: &RepoPath| cone.parents.contains(folder) || needed.contains(folder);
        let mut pending = vec![(RepoPath::default(), tree.clone())];
        let mut left_out = Vec::new();
        while let Some((folder, tree)) = pending.pop() {
            for (name, entry) in self.children(&tree)? {
                match (folder.join(name), entry.into_tree()) {
                    (path, Some(_)) if cone.whole.contains(&path) => {}
                    (path, Some(tree)) if is_kept(&path) => pending.push((path, tree)),
                    (path, Some(_)) => left_out.push(path),
                    _ => {}
                }
            }
        }
        self.edit(tree, left_out.iter().map(|path| (path, None)))
    }

    /// Makes the git dir `to`, whose index is that of `visible`, a sparse checkout of `whole`.
    /// `config` is the name of its file of settings.
    pub fn make_sparse(
        &self,
        to: &Path,
        config: &str,
        [visible, whole]: [&TreeId; 2],
    ) -> Result<()> {
        let mut pending = vec![(RepoPath::default(), visible.clone(), whole.clone())];
        let mut left_out = BTreeMap::new();
        while let Some((folder, visible, whole)) = pending.pop() {
            let seen = self.children(&visible)?;
            for (name, entry) in
                self.children(&whole)?.into_iter().filter(|it| it.1.mode == Mode::Tree)
            {
                match seen.get(&name) {
                    None => _ = left_out.insert(folder.join(name).join(""), entry),
                    Some(it) if *it != entry => {
                        pending.push((folder.join(name), TreeId(it.id.clone()), TreeId(entry.id)))
                    }
                    Some(_) => {}
                }
            }
        }
        let index = to.join("index");
        IndexFile::read(&index, self.hash)?.write_sparse(&index, &left_out)?;
        fs::own_dir(&to.join("info"))?;
        let patterns = self.git_dir.join("info/sparse-checkout");
        std::fs::copy(&patterns, to.join("info/sparse-checkout")).at("copy", patterns)?;
        let settings = fs::read(&to.join(config))?.unwrap_or_default();
        fs::replace(&to.join(config), &[&settings, SETTINGS.as_bytes()].concat())
    }

    /// Makes in `whole` the change from `visible` to `captured`. What git did outside the visible
    /// part shows only in the worker's `index`, which is empty if the worker left it alone. With
    /// the tree come the paths that the worker wrote over without having seen them.
    pub fn carry_over(
        &self,
        [visible, captured]: [&TreeId; 2],
        whole: &TreeId,
        index: &[IndexEntry],
    ) -> Result<(TreeId, Vec<RepoPath>)> {
        let mut edits: BTreeMap<RepoPath, Option<Entry>> = BTreeMap::new();
        let (unseen, seen): (Vec<_>, Vec<_>) = index.iter().partition(|it| it.skip_worktree);
        let seen: BTreeSet<_> = seen.into_iter().map(|it| &it.path).collect();
        let hidden =
            || self.diff(Some(visible), whole).map(|all| all.into_iter().map(|it| it.path));
        if !index.is_empty() {
            // An index that was made again from the files alone has deleted nothing.
            let is_known = |path: &RepoPath| !unseen.is_empty() || seen.contains(path);
            edits.extend(hidden()?.filter(is_known).map(|path| (path, None)));
            let unseen = unseen.iter().filter(|it| it.path.is_safe());
            edits.extend(unseen.map(|it| (it.path.clone(), Some(it.entry.clone()))));
        }
        let mut overwritten = Vec::new();
        for Difference { path, old, new } in self.diff(Some(visible), captured)? {
            if old.is_none() && self.has_folder(whole, &path)? {
                let beneath: Vec<_> = hidden()?.filter(|it| it.is_within(&path)).collect();
                overwritten.extend(
                    beneath.iter().any(|it| edits.get(it) != Some(&None)).then(|| path.clone()),
                );
                edits.extend(beneath.into_iter().map(|it| (it, None)));
            } else if old.is_none() && !seen.contains(&path) {
                let before = self.entries(whole, [&path])?.remove(&path);
                overwritten.extend((before.is_some() && before != new).then(|| path.clone()));
            }
            edits.insert(path, new);
        }
        Ok((
            self.edit(whole, edits.iter().map(|(path, entry)| (path, entry.as_ref())))?,
            overwritten,
        ))
    }
}
