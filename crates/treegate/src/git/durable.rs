//! Which files must reach the disk for a commit and its ref to survive a power cut.
//!
//! Git does not sync loose objects or refs by default, and telling it to would sync every
//! throw-away tree as well.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Mode, RefName, Repo};
use crate::error::Result;
use crate::fs;
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;

impl Repo {
    /// Points one of treegate's refs at the last commit of `line`, and makes that survive a power cut.
    pub fn keep(&self, name: &RefName, line: &[&CommitId]) -> Result<()> {
        line.last().map(|commit| self.set_ref(name, commit)).transpose()?;
        fs::sync_all(&[self.object_files(line)?, self.ref_files(name)].concat())
    }

    /// Fails if anything that `new` adds to `old` is missing, as after a `git gc --prune=now` meanwhile.
    pub fn require_change(&self, old: &TreeId, new: &TreeId) -> Result<()> {
        let mut entries = Vec::new();
        self.walk(&RepoPath::default(), Some(old), Some(new), &mut |it| entries.extend(it.new))?;
        entries.retain(|it| it.mode != Mode::Submodule && !self.object_file(&it.id).exists());
        entries.iter().try_for_each(|entry| self.require(&entry.id))
    }

    /// The files of each commit in `line`, less what it shares with the one before it. The first
    /// is taken to be safe already.
    pub fn object_files(&self, line: &[&CommitId]) -> Result<Vec<PathBuf>> {
        let mut ids = BTreeSet::new();
        for pair in line.windows(2).filter(|pair| pair[0] != pair[1]) {
            let (old, new) = (self.tree_of(pair[0])?, self.tree_of(pair[1])?);
            self.walk(&RepoPath::default(), Some(&old), Some(&new), &mut |difference| {
                ids.extend(difference.new.map(|entry| entry.id));
            })?;
            ids.extend([new.0, pair[1].0.clone()]);
        }
        let mut files = BTreeSet::from([self.common_dir.join("objects")]);
        for file in ids.iter().map(|id| self.object_file(id)) {
            files.extend([file.with_file_name(""), file]);
        }
        Ok(files.into_iter().collect())
    }

    pub fn ref_files(&self, name: &RefName) -> Vec<PathBuf> {
        if self.uses_reftable() {
            let folders = [self.common_dir.join("reftable"), self.git_dir.join("reftable")];
            return folders
                .iter()
                .flat_map(|folder| fs::list(folder))
                .chain(folders.clone())
                .collect();
        }
        let file = self.ref_file(name);
        file.ancestors().take(name.0.split('/').count().max(2)).map(PathBuf::from).collect()
    }
}
