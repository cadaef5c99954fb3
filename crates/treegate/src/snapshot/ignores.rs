//! Git's word on what is ignored, remembered for as long as the files with the rules are the same.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::Found;
use crate::error::Result;
use crate::fs::{FileKind, Stamp, Stat, Time};
use crate::git::Repo;
use crate::path::RepoPath;

/// It starts afresh beyond this, since it never learns that a path has gone.
const MAX_VERDICTS: usize = 100_000;

#[derive(Default)]
pub(super) struct Ignores {
    settings: String,
    /// Each file that has rules for one of the paths, or would if it existed.
    rules: HashMap<PathBuf, Option<Stamp>>,
    /// The folders whose `.gitignore` is among those.
    folders: HashSet<RepoPath>,
    /// Whether each path is a folder, and whether it is ignored.
    verdicts: HashMap<RepoPath, (bool, bool)>,
    /// Whether a file with rules was so new that its stamp proves nothing.
    unsettled: bool,
}

impl Ignores {
    /// Forgets everything if a rule may have changed.
    pub fn revise(&mut self, repo: &Repo) {
        let (settings, files) = repo.ignore_settings();
        if self.unsettled
            || self.settings != settings
            || self.verdicts.len() > MAX_VERDICTS
            || self.rules.iter().any(|(file, stamp)| stamp_of(file) != *stamp)
        {
            *self = Self { settings, ..Self::default() };
            files.into_iter().for_each(|file| self.note_rules(file));
        }
    }

    /// Whether each of `found` is ignored in `root`, which is the same for every call.
    pub fn judge(&mut self, repo: &Repo, root: &Path, found: &[Found]) -> Result<Vec<bool>> {
        let is_folder = |it: &Found| it.stat.kind == FileKind::Folder;
        let known = |it: &Found| {
            self.verdicts.get(&it.path).filter(|old| old.0 == is_folder(it)).map(|old| old.1)
        };
        let known: Vec<_> = found.iter().map(known).collect();
        let new = || found.iter().zip(&known).filter(|(_, it)| it.is_none()).map(|(it, _)| it);
        for folder in new().flat_map(|it| it.path.ancestors().chain([RepoPath::default()])) {
            if self.folders.insert(folder.clone()) {
                self.note_rules(root.join(folder.as_path()).join(".gitignore"));
            }
        }
        let ignored = repo.ignored(root, new().map(|it| &it.path))?;
        let verdicts =
            new().map(|it| (it.path.clone(), (is_folder(it), ignored.contains(&it.path))));
        self.verdicts.extend(verdicts);
        let verdict = |(it, known): (&Found, &Option<bool>)| {
            known.unwrap_or_else(|| ignored.contains(&it.path))
        };
        Ok(found.iter().zip(&known).map(verdict).collect())
    }

    /// Before git reads the file, so that a write in between shows.
    fn note_rules(&mut self, file: PathBuf) {
        let now = Time::now();
        let stamp = stamp_of(&file);
        self.unsettled |= stamp.is_some_and(|stamp| !stamp.is_settled(now));
        self.rules.insert(file, stamp);
    }
}

/// The user's own file of rules is often a link.
fn stamp_of(file: &Path) -> Option<Stamp> {
    rustix::fs::stat(file).ok().map(|stat| Stat::from(stat).stamp)
}
