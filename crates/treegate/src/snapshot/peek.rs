//! Looking at a mirror that another process's worker is writing to. Nothing in it is touched.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::scan::{FolderModes, scan};
use super::untracked::{InnerRepositories, MAX_FILE_BYTES, leave_out_caches, untracked};
use super::{Mirror, Placed};
use crate::error::{Context, Error, Result};
use crate::fs::{self, Dir, FileKind};
use crate::git::{Entry, Mode};
use crate::path::RepoPath;

/// How closely new files are looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NewFiles {
    Stored,
    /// They are taken for empty. Storing a growing file at every look would fill the repository.
    Named,
}

impl Mirror {
    /// What differs from its tree at this moment, outside submodules. `scratch` is an empty folder.
    pub fn peek(
        &mut self,
        placed: &Placed,
        new_files: NewFiles,
        scratch: &Path,
    ) -> Result<BTreeMap<RepoPath, Option<Entry>>> {
        let unknown = || Error::worktree(&self.root, "treegate's record of this slot is gone");
        let tree = self.tree().cloned().ok_or_else(unknown)?;
        let mut found = match (&self.beneath, &mut self.manifest) {
            (None, Some(known)) => scan(&self.root, &mut known.root, FolderModes::Leave, None)?,
            (Some(beneath), _) => self.scan_layer(beneath, FolderModes::Leave)?,
            (None, None) => return Err(unknown()),
        };
        found.others.retain(|other| !placed.caches.contains(&other.path));
        // A layer lacks the ignore rules that are beneath it, so git is asked in a copy of them all.
        let rules = Dir::open(scratch)?;
        let mut copied = BTreeSet::new();
        let mut judge = |level: &[super::Found]| {
            for it in level {
                for folder in it.path.ancestors().chain([RepoPath::default()]) {
                    let file = folder.join(".gitignore");
                    if copied.insert(folder.clone())
                        && let Some((from, _)) =
                            self.find(&file).filter(|it| it.1.kind == FileKind::File)
                    {
                        let to = rules.descend_creating(&folder)?.path_of(file.name());
                        std::fs::copy(&from, to).at("copy", from)?;
                    }
                }
                // Some rules are only for folders.
                if it.stat.kind == FileKind::Folder {
                    rules.descend_creating(&it.path)?;
                }
            }
            let ignored = self.repo.ignored(scratch, level.iter().map(|it| &it.path))?;
            Ok(level.iter().map(|it| ignored.contains(&it.path)).collect())
        };
        let mut new =
            untracked(&self.root, found.others, InnerRepositories::Enter, &mut judge)?.files;
        leave_out_caches(&mut new, (&self.repo, &tree), &self.root)?;
        new.retain(|it| !placed.holds(it) && it.path.is_safe() && it.stat.size <= MAX_FILE_BYTES);

        let mut edits: BTreeMap<_, _> = found.missing.iter().map(|it| (it.clone(), None)).collect();
        let empty = Entry { mode: Mode::File, id: self.repo.store_empty_blob()? };
        let named = new.extract_if(.., |_| new_files == NewFiles::Named);
        edits.extend(named.map(|it| (it.path, Some(empty.clone()))));
        let paths = found.changed.into_iter().chain(new).map(|it| it.path).collect();
        let onto = self.repo.without_attributes(&tree, &found.missing)?;
        let index = scratch.join(".git/index");
        fs::own_dir(&index.with_file_name(""))?;
        let stored = self.repo.store_files(&self.root, &onto, &paths, &index)?;
        edits.extend(stored.into_iter().map(|(path, entry)| (path, Some(entry))));
        Ok(edits)
    }
}
