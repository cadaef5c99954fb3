//! Where a symlink leads.

use bstr::ByteSlice;

use super::{Mode, Repo};
use crate::error::Result;
use crate::ids::TreeId;
use crate::path::{RepoPath, is_safe_name};

impl Repo {
    /// Follows `link` through the tree's links, and through the checkout's ignored ones. The result is
    /// `None` if it may lead out of the checkout.
    pub fn follow(&self, tree: &TreeId, link: &RepoPath) -> Result<Option<RepoPath>> {
        let target_of = |path: &RepoPath| match self.entries(tree, [path])?.remove(path) {
            Some(entry) if entry.mode == Mode::Symlink => self.contents(&entry.id).map(Some),
            Some(_) => Ok(None),
            None => Ok(self
                .work_tree
                .join(path.as_path())
                .read_link()
                .ok()
                .map(|target| target.into_os_string().into_encoded_bytes())),
        };
        let mut at = link.parent();
        let mut rest = vec![link.name().to_vec()];
        let mut hops = 0;
        while let Some(name) = rest.pop() {
            if name == b".." && !at.is_root() {
                at = at.parent();
            } else if !is_safe_name(&name) {
                return Ok(None);
            } else if let Some(target) = target_of(&at.join(&name))? {
                let names: Vec<_> =
                    target.split_str("/").filter(|name| !matches!(*name, b"" | b".")).collect();
                // In `a/..`, a later step could make `a` a link and so send this one elsewhere.
                let doubles_back =
                    names.iter().skip_while(|name| **name == b"..").any(|name| *name == b"..");
                hops += 1;
                if target.starts_with(b"/") || doubles_back || hops > 40 {
                    return Ok(None);
                }
                rest.extend(names.into_iter().rev().map(<[u8]>::to_vec));
            } else {
                at = at.join(name);
            }
        }
        Ok(Some(at))
    }
}
