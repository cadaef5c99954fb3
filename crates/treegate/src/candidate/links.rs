//! Where a symlink leads.

use bstr::ByteSlice;

use crate::error::Result;
use crate::git::{Mode, Repo};
use crate::ids::TreeId;
use crate::path::{RepoPath, is_safe_name};

/// Follows `link` through the tree's links, and through the checkout's ignored ones.
pub(super) fn stays_inside(repo: &Repo, tree: &TreeId, link: &RepoPath) -> Result<bool> {
    let target_of = |path: &RepoPath| match repo.entries(tree, [path])?.remove(path) {
        Some(entry) if entry.mode == Mode::Symlink => repo.contents(&entry.id).map(Some),
        Some(_) => Ok(None),
        None => Ok(repo
            .work_tree
            .join(path.as_path())
            .read_link()
            .ok()
            .map(|target| target.into_os_string().into_encoded_bytes())),
    };
    let (mut at, mut rest, mut hops) = (link.parent(), vec![link.name().to_vec()], 0);
    while let Some(name) = rest.pop() {
        if name == b".." && !at.is_root() {
            at = at.parent();
        } else if !is_safe_name(&name) {
            return Ok(false);
        } else if let Some(target) = target_of(&at.join(&name))? {
            let names: Vec<_> =
                target.split_str("/").filter(|name| !matches!(*name, b"" | b".")).collect();
            // In `a/..`, a later step could make `a` a link and so send this one elsewhere.
            let doubles_back =
                names.iter().skip_while(|name| **name == b"..").any(|name| *name == b"..");
            hops += 1;
            if target.starts_with(b"/") || doubles_back || hops > 40 {
                return Ok(false);
            }
            rest.extend(names.into_iter().rev().map(<[u8]>::to_vec));
        } else {
            at = at.join(name);
        }
    }
    Ok(true)
}
