//! A tree with what is known of its files, and how that is kept between runs: written whole now and
//! then, and otherwise as a short list of amendments.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::cache::{self, Checksum};
use super::folder::{Folder, Known};
use crate::error::Result;
use crate::fs::{self, Stamp};
use crate::ids::TreeId;
use crate::path::RepoPath;

const WHOLE: &str = "manifest";
const AMENDMENTS: &str = "manifest-amendments";
/// Beyond either of these it is written whole again.
const MAX_AMENDMENTS: usize = 256;
const MAX_LEARNED: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub tree: TreeId,
    /// The stamp of the git index that goes with it.
    pub index: Option<Stamp>,
    /// A key for the rules by which its files were converted, beside the tree's own attributes.
    pub conversion: String,
    /// Its files change only through [`set`](Self::set) and [`remove`](Self::remove).
    pub root: Folder,
    /// How many folders have been given a stamp since it was last written whole.
    #[serde(skip)]
    pub learned: usize,
    /// `None` if it has to be written whole.
    #[serde(skip)]
    amendments: Option<Amendments>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Amendments {
    /// The whole manifest that they apply to.
    of: Checksum,
    files: BTreeMap<RepoPath, Option<Known>>,
}

impl Manifest {
    pub fn new(tree: TreeId, index: Option<Stamp>, conversion: &str, root: Folder) -> Self {
        Self { tree, index, conversion: conversion.to_owned(), root, learned: 0, amendments: None }
    }

    /// Without its amendments a manifest is older, but no less true.
    pub fn load(store: &Path) -> Option<Self> {
        let (mut manifest, checksum) = cache::load::<Self>(&store.join(WHOLE))?;
        let mut amendments = Amendments { of: checksum, files: BTreeMap::new() };
        if let Some(((tree, index, found), _)) =
            cache::load::<(_, _, Amendments)>(&store.join(AMENDMENTS))
            && found.of == checksum
        {
            (manifest.tree, manifest.index, amendments) = (tree, index, found);
        }
        for (path, known) in &amendments.files {
            match known {
                Some(known) => manifest.root.set(path, *known),
                None => drop(manifest.root.remove(path)),
            }
        }
        Some(Self { amendments: Some(amendments), ..manifest })
    }

    pub fn save(&mut self, store: &Path) -> Result<()> {
        if let Some(amendments) = self.amendments.as_ref().filter(|_| !self.is_due()) {
            return cache::save(&store.join(AMENDMENTS), &(&self.tree, self.index, amendments))
                .map(drop);
        }
        let of = cache::save(&store.join(WHOLE), self)?;
        (self.learned, self.amendments) = (0, Some(Amendments { of, files: BTreeMap::new() }));
        fs::remove_file(&store.join(AMENDMENTS))
    }

    /// Whether it is time to write it whole.
    pub fn is_due(&self) -> bool {
        self.amendments.is_none() || self.learned > MAX_LEARNED
    }

    pub fn discard(store: &Path) -> Result<()> {
        [WHOLE, AMENDMENTS].iter().try_for_each(|name| fs::remove_file(&store.join(name)))
    }

    pub fn set(&mut self, path: &RepoPath, known: Known) {
        self.amend(path, Some(known));
        self.root.set(path, known);
    }

    /// As [`Folder::remove`].
    pub fn remove(&mut self, path: &RepoPath) -> RepoPath {
        self.amend(path, None);
        self.root.remove(path)
    }

    fn amend(&mut self, path: &RepoPath, known: Option<Known>) {
        if let Some(amendments) = &mut self.amendments {
            amendments.files.insert(path.clone(), known);
        }
        self.amendments.take_if(|amendments| amendments.files.len() > MAX_AMENDMENTS);
    }
}
