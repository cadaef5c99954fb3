//! The layers under a mirror that is the upper layer of an overlay.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::fs;
use crate::ids::TreeId;
use crate::path::RepoPath;

/// What lies beneath a mirror's folder. It is stored, so that a killed worker's layer can be read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Beneath {
    pub tree: TreeId,
    /// The layers, the top one first.
    pub folders: Vec<RepoPath>,
    /// True if a folder above this one hides them.
    pub is_hidden: bool,
}

impl Beneath {
    pub fn load(store: &Path) -> Option<Self> {
        fs::read_json(&Self::file(store))
    }

    pub fn file(store: &Path) -> PathBuf {
        store.join("beneath.json")
    }
}
