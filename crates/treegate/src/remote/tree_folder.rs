//! A folder of a git tree, and the key under which its digest is remembered.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::digests::Key;
use crate::error::Result;
use crate::git::{Entry, Repo};
use crate::ids::{ObjectId, TreeId};
use crate::path::RepoPath;

/// The tree of the checkout's repository, or of a submodule.
pub(super) struct Origin {
    pub repo: Repo,
    pub tree: TreeId,
}

/// One folder of an origin.
pub(super) struct TreeFolder {
    pub origin: Rc<Origin>,
    pub path: RepoPath,
    pub tree: TreeId,
    /// Stands for git's settings and the attributes in the folders above it.
    pub rules: Key,
}

impl TreeFolder {
    pub fn root(repo: Repo, tree: TreeId) -> Rc<Self> {
        let rules = Key(blake3::hash(repo.conversion_key().as_bytes()).into());
        let origin = Rc::new(Origin { repo, tree: tree.clone() });
        Rc::new(Self { origin, path: RepoPath::default(), tree, rules })
    }

    pub fn path_of(&self, name: &[u8]) -> RepoPath {
        self.path.join(name)
    }

    pub fn key(&self) -> Key {
        key(&self.rules, &self.path, &self.tree.0)
    }

    /// What it holds, and the rules for that, which include its own attributes.
    pub fn children(&self) -> Result<(BTreeMap<Vec<u8>, Entry>, Key)> {
        let children = self.origin.repo.children(&self.tree)?;
        let attributes = children.get(&b".gitattributes"[..]);
        let rules = attributes.map_or(self.rules, |it| key(&self.rules, &self.path, &it.id));
        Ok((children, rules))
    }
}

/// The path is part of it, because attributes go by path and filters are told it.
pub(super) fn key(rules: &Key, path: &RepoPath, id: &ObjectId) -> Key {
    let parts = [id.as_str().as_bytes(), path.as_bytes()].join(&0);
    Key(blake3::keyed_hash(&rules.0, &parts).into())
}
