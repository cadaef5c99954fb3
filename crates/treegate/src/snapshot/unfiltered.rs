//! A clean filter can drop part of a file, as one that strips a notebook's outputs does. No tree
//! holds that part, so whatever replaces or removes the file has to save it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::error::Result;
use crate::fs::{self, Content, Dir};
use crate::git::{Entry, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

/// Those of the worktree's files at `paths` that `tree` cannot give back, each stored byte for
/// byte. `scratch` is a free name for a folder.
pub(crate) fn unrestorable(
    repo: &Repo,
    tree: &TreeId,
    paths: &BTreeSet<RepoPath>,
    scratch: &Path,
) -> Result<BTreeMap<RepoPath, Entry>> {
    let entries = repo.entries(tree, paths)?;
    let mut raw = BTreeMap::new();
    if entries.is_empty() {
        return Ok(raw);
    }
    let copy = scratch.join("files");
    fs::remove_all(scratch)?;
    fs::own_dir(&copy)?;
    repo.export_files(tree, &entries.keys().cloned().collect(), &copy, &scratch.join("index"))?;
    let restored = Dir::open(&copy)?;
    let present = Dir::open(&repo.work_tree)?;
    for (path, Entry { mode, .. }) in entries {
        if let (Content::File { digest: theirs, .. }, Content::File { digest: ours, .. }) =
            (Content::at(&restored, &path)?, Content::at(&present, &path)?)
            && theirs != ours
        {
            raw.insert(path.clone(), Entry { mode, id: repo.store_raw(&path)? });
        }
    }
    fs::remove_all(scratch).map(|()| raw)
}
