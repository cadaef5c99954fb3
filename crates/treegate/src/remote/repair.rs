//! What an action makes for itself before its commands run.

use serde::{Deserialize, Serialize};

use crate::path::RepoPath;

/// Something that the protocol cannot carry, and that the action has to make for itself. The
/// protocol has only UTF-8 names, and many clusters refuse a link to an absolute path.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Repair {
    Rename { from: RepoPath, to: RepoPath },
    Link { path: RepoPath, target: RepoPath },
}

impl Repair {
    pub(super) fn within(&self, folder: &RepoPath) -> Self {
        let inside = |path: &RepoPath| folder.join(path.as_bytes());
        match self {
            Self::Rename { from, to } => Self::Rename { from: inside(from), to: inside(to) },
            Self::Link { path, target } => {
                Self::Link { path: inside(path), target: target.clone() }
            }
        }
    }
}
