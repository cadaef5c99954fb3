//! Scans on a file system that ignores case and the encoding of accents. There a known file can be
//! listed under another spelling, which must not be taken for a new file. Git does the same.

use std::collections::BTreeSet;
use std::path::Path;

use super::folder::Folder;
use super::scan::Scan;
use crate::fs::Stat;
use crate::git::Repo;
use crate::path::RepoPath;

impl Scan {
    /// Drops the `others` that are known under another spelling.
    pub(super) fn drop_respelled(&mut self, repo: &Repo, root: &Path, known: &Folder) {
        if !repo.ignores_case() {
            return;
        }
        let mut seen = BTreeSet::new();
        let respelled = &mut self.respelled;
        let stamp = |path: &RepoPath| Stat::of(&root.join(path.as_path())).map(|it| it.stamp);
        let missing: BTreeSet<_> = self.missing.iter().collect();
        self.others.retain(|other| {
            // A known file may have become a folder, or a known folder a file.
            let is_same = |it: &&RepoPath| {
                let has_its_kind =
                    !missing.contains(it) && known.get(it).is_none() != other.stat.is_blob();
                **it != other.path && has_its_kind && stamp(it) == stamp(&other.path)
            };
            let spellings = known.spellings_of(&other.path);
            let alias = spellings.iter().find(is_same);
            respelled.extend(alias.filter(|it| it.name() != other.path.name()).cloned());
            // Two known folders can be one here, and each of them lists a new file.
            alias.is_none() && seen.insert((other.path.folded(), other.stat.stamp.changed))
        });
    }
}

impl Folder {
    /// The known files and folders whose paths differ from `path` at most in spelling.
    pub fn spellings_of(&self, path: &RepoPath) -> Vec<RepoPath> {
        let mut level = vec![(RepoPath::default(), self)];
        let mut files = Vec::new();
        for wanted in path.folded().components() {
            let fits = |name: &[u8]| RepoPath::new(name).folded().as_bytes() == wanted;
            files.clear();
            for (path, folder) in std::mem::take(&mut level) {
                files.extend(folder.files.iter().filter(|it| fits(it.0)).map(|it| path.join(it.0)));
                let inner = folder.folders.iter().filter(|it| fits(&it.0));
                level.extend(inner.map(|(name, inner)| (path.join(&**name), inner)));
            }
        }
        files.into_iter().chain(level.into_iter().map(|it| it.0)).collect()
    }
}
