//! Reading and editing trees, at a cost in proportion to the paths in question.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::Repo;
use super::command::unexpected;
use crate::error::Result;
use crate::ids::{ObjectId, TreeId};
use crate::path::RepoPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    File,
    Executable,
    Symlink,
    Submodule,
    Tree,
}

impl Mode {
    pub(super) fn parse(octal: &[u8]) -> Option<Self> {
        let bits = u32::from_str_radix(octal.to_str().ok()?, 8).ok()?;
        match bits & 0o170000 {
            0o100000 if bits & 0o100 != 0 => Some(Self::Executable),
            0o100000 => Some(Self::File),
            0o120000 => Some(Self::Symlink),
            0o160000 => Some(Self::Submodule),
            0o040000 => Some(Self::Tree),
            _ => None,
        }
    }

    pub(super) fn octal(self) -> &'static str {
        match self {
            Self::File => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
            Self::Submodule => "160000",
            Self::Tree => "040000",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub mode: Mode,
    pub id: ObjectId,
}

impl Entry {
    pub(super) fn tree(tree: TreeId) -> Self {
        Self { mode: Mode::Tree, id: tree.0 }
    }

    pub(super) fn as_tree(&self) -> Option<TreeId> {
        (self.mode == Mode::Tree).then(|| TreeId(self.id.clone()))
    }
}

pub(super) type Listing = BTreeMap<BString, Entry>;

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
                let entry = listing.get(name.as_bstr()).filter(|entry| entry.mode != Mode::Tree);
                found.extend(entry.map(|entry| (path.clone(), entry.clone())));
            }
            for (name, paths) in below {
                let subtree = listing.get(name.as_bstr()).and_then(Entry::as_tree);
                pending.extend(subtree.map(|subtree| (subtree, paths)));
            }
        }
        Ok(found)
    }

    pub fn has_folder(&self, tree: &TreeId, path: &RepoPath) -> Result<bool> {
        let mut folder = Some(tree.clone());
        for name in path.components() {
            folder = self.listing(folder.as_ref())?.get(name.as_bstr()).and_then(Entry::as_tree);
        }
        Ok(folder.is_some())
    }

    /// `tree` with each path set or, for `None`, removed.
    pub fn edit(&self, tree: &TreeId, edits: &BTreeMap<RepoPath, Option<Entry>>) -> Result<TreeId> {
        if edits.is_empty() {
            return Ok(tree.clone());
        }
        let edits = edits.iter().map(|(path, entry)| (path.as_bytes(), entry.as_ref())).collect();
        self.edit_below(Some(tree), edits)?.map_or_else(|| self.make_tree(Vec::new()), Ok)
    }

    fn edit_below(
        &self,
        tree: Option<&TreeId>,
        edits: Paths<'_, Option<&Entry>>,
    ) -> Result<Option<TreeId>> {
        let original = self.listing(tree)?;
        let mut listing = original.clone();
        let (here, below) = by_folder(edits);
        for (name, entry) in here {
            set(&mut listing, name, entry.cloned());
        }
        for (name, edits) in below {
            let before = listing.get(name.as_bstr()).and_then(Entry::as_tree);
            let after = self.edit_below(before.as_ref(), edits)?;
            // Removing what was beneath a name must not remove the file that has taken it.
            if before.is_some() || after.is_some() {
                set(&mut listing, name, after.map(Entry::tree));
            }
        }
        if listing == original { Ok(tree.cloned()) } else { self.write_listing(&listing) }
    }

    /// An absent tree is an empty one.
    pub(super) fn listing(&self, tree: Option<&TreeId>) -> Result<Listing> {
        let mut listing = Listing::new();
        let Some(tree) = tree else { return Ok(listing) };
        let contents = self.contents(&tree.0)?;
        let mut rest = &contents[..];
        while !rest.is_empty() {
            let parsed = rest.split_once_str(" ").and_then(|(mode, rest)| {
                let (name, rest) = rest.split_once_str("\0")?;
                let (id, rest) = rest.split_at_checked(self.id_length)?;
                let entry = Entry { mode: Mode::parse(mode)?, id: ObjectId::from_raw(id) };
                listing.insert(name.into(), entry).is_none().then_some(rest)
            });
            let malformed = || unexpected("cat-file", format!("malformed tree {tree}").as_bytes());
            rest = parsed.ok_or_else(malformed)?;
        }
        Ok(listing)
    }

    /// `None` for an empty listing, since git stores no empty folders.
    pub(super) fn write_listing(&self, listing: &Listing) -> Result<Option<TreeId>> {
        let mut text = Vec::new();
        for (name, Entry { mode, id }) in listing {
            let kind = match mode {
                Mode::Tree => "tree",
                Mode::Submodule => "commit",
                _ => "blob",
            };
            text.extend(format!("{} {kind} {id}\t", mode.octal()).bytes());
            text.extend(name.iter().chain(b"\0"));
        }
        (!listing.is_empty()).then(|| self.make_tree(text)).transpose()
    }
}

pub(super) fn set(listing: &mut Listing, name: &[u8], entry: Option<Entry>) {
    match entry {
        Some(entry) => listing.insert(name.into(), entry),
        None => listing.remove(name.as_bstr()),
    };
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
