//! What is known about a folder of files, and about the folders in it.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::fs::{Stamp, WatchId};
use crate::path::RepoPath;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Folder {
    /// While the folder has this stamp, it holds only the files and folders that are listed here.
    pub stamp: Option<Stamp>,
    #[serde(skip)]
    pub watch: Option<WatchId>,
    /// True if the last scan found this folder unchanged and the watcher has reported nothing since.
    #[serde(skip)]
    pub quiet: bool,
    pub files: Files,
    /// In order of name.
    pub folders: Vec<(BString, Folder)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Known {
    /// The file equals its entry while it has this stamp.
    At(Stamp),
    Unsure,
    /// Left out by a sparse checkout, so its absence is no deletion.
    Sparse,
    Submodule,
}

/// In order of name. The names share one buffer: an allocation for each would be most of the time
/// that it takes to load a manifest.
#[derive(Debug, Default)]
pub(super) struct Files {
    names: Vec<u8>,
    rows: Vec<Row>,
}

#[derive(Debug)]
struct Row {
    name: std::ops::Range<u32>,
    known: Known,
}

impl Folder {
    pub fn set(&mut self, path: &RepoPath, known: Known) {
        let mut folder = self;
        for name in path.parent().components() {
            let index = folder.position(name).unwrap_or_else(|index| {
                folder.folders.insert(index, (name.into(), Self::default()));
                index
            });
            folder = &mut folder.folders[index].1;
        }
        folder.quiet = false;
        folder.files.set(path.name(), known);
    }

    /// Forgets `path`, and the folders that it leaves empty. Returns the outermost thing forgotten.
    pub fn remove(&mut self, path: &RepoPath) -> RepoPath {
        let names: Vec<_> = path.components().collect();
        RepoPath::new(names[..self.remove_below(&names)].join(&b'/'))
    }

    fn remove_below(&mut self, names: &[&[u8]]) -> usize {
        self.stamp = None;
        let [name, rest @ ..] = names else { return 0 };
        if rest.is_empty() {
            self.files.remove(name);
            return 1;
        }
        let Ok(index) = self.position(name) else { return names.len() };
        let inner = &mut self.folders[index].1;
        let depth = inner.remove_below(rest);
        if inner.files.rows.is_empty() && inner.folders.is_empty() {
            self.folders.remove(index);
            return 1;
        }
        1 + depth
    }

    pub fn get(&self, path: &RepoPath) -> Option<Known> {
        let files = &path
            .parent()
            .components()
            .try_fold(self, |folder, name| Some(&folder.folders[folder.position(name).ok()?].1))?
            .files;
        Some(files.rows[files.position(path.name()).ok()?].known)
    }

    pub fn has_folder(&self, name: &[u8]) -> bool {
        self.position(name).is_ok()
    }

    /// How many files and how many folders it comes to.
    pub fn count(&self) -> (usize, usize) {
        let inner = self.folders.iter().map(|(_, folder)| folder.count());
        inner.fold((self.files.rows.len(), 1), |sum, more| (sum.0 + more.0, sum.1 + more.1))
    }

    /// Whether nothing in it or beneath it needs a look.
    pub fn is_all_quiet(&self) -> bool {
        self.quiet && self.stamp.is_some() && self.folders.iter().all(|(_, it)| it.is_all_quiet())
    }

    /// Makes the next scan examine each folder that has no watch, or whose watch is `doubted`.
    pub fn doubt(&mut self, doubted: &impl Fn(WatchId) -> bool) {
        self.quiet &= !self.watch.is_none_or(doubted);
        self.folders.iter_mut().for_each(|(_, folder)| folder.doubt(doubted));
    }

    /// Makes the next scan examine the folder at `path`, and those above it.
    pub fn doubt_path(&mut self, path: &RepoPath) {
        self.quiet = false;
        path.components().try_fold(self, |folder, name| {
            let index = folder.position(name).ok()?;
            let inner = &mut folder.folders[index].1;
            inner.quiet = false;
            Some(inner)
        });
    }

    pub fn sparse_files(&self) -> BTreeSet<RepoPath> {
        let mut sparse = BTreeSet::new();
        self.each_file(&RepoPath::default(), &mut |path, known| {
            sparse.extend((known == Known::Sparse).then_some(path))
        });
        sparse
    }

    /// The files beneath this folder whose names are wanted. It is at `path`.
    pub fn files_named(&self, path: &RepoPath, is_wanted: fn(&[u8]) -> bool) -> Vec<RepoPath> {
        let own = self.files.iter().filter(|(name, _)| is_wanted(name));
        let mut found: Vec<_> = own.map(|(name, _)| path.join(name)).collect();
        for (name, folder) in &self.folders {
            found.extend(folder.files_named(&path.join(name), is_wanted));
        }
        found
    }

    /// Visits every file beneath this folder, which is at `path`.
    pub fn each_file(&self, path: &RepoPath, visit: &mut impl FnMut(RepoPath, Known)) {
        self.files.iter().for_each(|(name, known)| visit(path.join(name), known));
        self.folders.iter().for_each(|(name, folder)| folder.each_file(&path.join(name), visit));
    }

    fn position(&self, name: &[u8]) -> Result<usize, usize> {
        self.folders.binary_search_by(|(other, _)| other.as_slice().cmp(name))
    }
}

impl Files {
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Known)> {
        self.rows.iter().map(|row| (self.name(row), row.known))
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.position(name).is_ok()
    }

    fn set(&mut self, name: &[u8], known: Known) {
        match self.position(name) {
            Ok(index) => self.rows[index].known = known,
            Err(index) => self.insert(index, name, known),
        }
    }

    fn insert(&mut self, index: usize, name: &[u8], known: Known) {
        let start = self.names.len() as u32;
        self.names.extend(name);
        self.rows.insert(index, Row { name: start..self.names.len() as u32, known });
    }

    fn remove(&mut self, name: &[u8]) {
        if let Ok(index) = self.position(name) {
            self.rows.remove(index);
        }
    }

    fn position(&self, name: &[u8]) -> Result<usize, usize> {
        self.rows.binary_search_by(|row| self.name(row).cmp(name))
    }

    fn name(&self, row: &Row) -> &[u8] {
        &self.names[row.name.start as usize..row.name.end as usize]
    }
}

impl Serialize for Files {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(|(name, known)| (name.as_bstr(), known)))
    }
}

impl<'de> Deserialize<'de> for Files {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rows = Vec::<(&[u8], Known)>::deserialize(deserializer)?;
        let names = Vec::with_capacity(rows.iter().map(|(name, _)| name.len()).sum());
        let mut files = Self { names, rows: Vec::with_capacity(rows.len()) };
        for (index, (name, known)) in rows.into_iter().enumerate() {
            files.insert(index, name, known);
        }
        Ok(files)
    }
}
