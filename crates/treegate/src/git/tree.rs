//! Reading and editing trees, at a cost in proportion to the paths in question.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::listing::Edits;
use super::loose::Drafts;
use super::{Entry, Mode, Repo};
use crate::error::Result;
use crate::ids::TreeId;
use crate::path::RepoPath;

/// What is left of each path, and what goes with it.
type Paths<'a, T> = Vec<(&'a [u8], T)>;

impl Repo {
    /// What `tree` holds at each of `paths`, where that is not a folder.
    pub fn entries<'a>(
        &self,
        tree: &TreeId,
        paths: impl IntoIterator<Item = &'a RepoPath>,
    ) -> Result<BTreeMap<RepoPath, Entry>> {
        let mut found = BTreeMap::new();
        let mut pending = vec![(
            tree.clone(),
            paths.into_iter().map(|path| (path.as_bytes(), path)).collect::<Vec<_>>(),
        )];
        while let Some((tree, paths)) = pending.pop().filter(|(_, paths)| !paths.is_empty()) {
            let listing = self.listing(Some(&tree))?;
            let (here, below) = by_folder(paths);
            for (name, path) in here {
                let entry = listing.get(name).filter(|entry| entry.mode != Mode::Tree);
                found.extend(entry.map(|entry| (path.clone(), entry)));
            }
            for (name, paths) in below {
                let subtree = listing.get(name).and_then(Entry::into_tree);
                pending.extend(subtree.map(|subtree| (subtree, paths)));
            }
        }
        Ok(found)
    }

    /// What `tree` holds directly, by name.
    pub fn children(&self, tree: &TreeId) -> Result<BTreeMap<Vec<u8>, Entry>> {
        let listing = self.listing(Some(tree))?;
        let empty = self.listing(None)?;
        let all = listing.differences(&empty).into_iter();
        Ok(all.filter_map(|(name, [entry, _])| Some((name.to_vec(), entry?))).collect())
    }

    /// The folder that `tree` has at `path`, if it has one.
    pub fn folder(&self, tree: &TreeId, path: &RepoPath) -> Result<Option<TreeId>> {
        let mut folder = Some(tree.clone());
        for name in path.components() {
            folder = self.listing(folder.as_ref())?.get(name).and_then(Entry::into_tree);
        }
        Ok(folder)
    }

    pub fn has_folder(&self, tree: &TreeId, path: &RepoPath) -> Result<bool> {
        Ok(self.folder(tree, path)?.is_some())
    }

    /// Whether `tree` has a file, a link, a submodule or a folder at `path`.
    pub fn has_anything(&self, tree: &TreeId, path: &RepoPath) -> Result<bool> {
        Ok(self.listing(self.folder(tree, &path.parent())?.as_ref())?.get(path.name()).is_some())
    }

    /// The outermost of `path` and the folders above it that is no folder in `tree`, or else `path`.
    /// That is what comes or goes as a whole with a file at `path` which `tree` lacks.
    pub fn outermost_absent(&self, tree: &TreeId, path: &RepoPath) -> Result<RepoPath> {
        let mut folder = tree.clone();
        let mut place = RepoPath::default();
        for name in path.components() {
            place = place.join(name);
            match self.listing(Some(&folder))?.get(name).and_then(Entry::into_tree) {
                Some(inner) => folder = inner,
                None => break,
            }
        }
        Ok(place)
    }

    /// `tree` with `entries` set.
    pub fn with_entries(
        &self,
        tree: &TreeId,
        entries: &BTreeMap<RepoPath, Entry>,
    ) -> Result<TreeId> {
        self.edit(tree, entries.iter().map(|(path, entry)| (path, Some(entry))))
    }

    /// `tree` with each path, given once, set or, for `None`, removed.
    pub fn edit<'a>(
        &self,
        tree: &TreeId,
        edits: impl IntoIterator<Item = (&'a RepoPath, Option<&'a Entry>)>,
    ) -> Result<TreeId> {
        let edits: Vec<_> =
            edits.into_iter().map(|(path, entry)| (path.as_bytes(), entry)).collect();
        if edits.is_empty() {
            return Ok(tree.clone());
        }
        self.write_objects(|drafts| match self.edit_below(Some(tree), edits, drafts)? {
            Some(tree) => Ok(tree),
            None => drafts.add("tree", b"").map(TreeId),
        })
    }

    /// A tree with nothing but the file that `tree` has at `path`, if it has one.
    pub fn only_file(&self, tree: &TreeId, path: &RepoPath) -> Result<TreeId> {
        self.with_entries(&self.empty_tree()?, &self.entries(tree, [path])?)
    }

    pub(super) fn empty_tree(&self) -> Result<TreeId> {
        self.write_objects(|drafts| drafts.add("tree", b"").map(TreeId))
    }

    fn edit_below(
        &self,
        tree: Option<&TreeId>,
        edits: Paths<'_, Option<&Entry>>,
        drafts: &mut Drafts<'_>,
    ) -> Result<Option<TreeId>> {
        let (listing, (here, below)) = (self.listing(tree)?, by_folder(edits));
        let mut edits: Edits<'_> =
            here.into_iter().map(|(name, entry)| (name, entry.cloned())).collect();
        for (name, inner) in below {
            let before = edits
                .get(name)
                .cloned()
                .unwrap_or_else(|| listing.get(name))
                .and_then(Entry::into_tree);
            let after = self.edit_below(before.as_ref(), inner, drafts)?;
            // Removing what was beneath a name must not remove the file that has taken it.
            if before.is_some() || after.is_some() {
                edits.insert(name, after.map(Entry::tree));
            }
        }
        self.edit_listing(tree, &edits, drafts)
    }
}

/// Parts paths into the bare names, and the rest by their first folder.
fn by_folder<T>(paths: Paths<'_, T>) -> (Paths<'_, T>, BTreeMap<&[u8], Paths<'_, T>>) {
    let (mut here, mut below) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (path, value) in paths {
        match path.split_once_str("/") {
            Some((folder, rest)) => below.entry(folder).or_default().push((rest, value)),
            None => here.push((path, value)),
        }
    }
    (here, below)
}
