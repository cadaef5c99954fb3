//! What is known about a folder of files, and how that is kept between runs.

use std::path::Path;

use bstr::BString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::fs::{self, Stamp};
use crate::ids::TreeId;
use crate::path::RepoPath;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub tree: TreeId,
    /// Of the git index that goes with it.
    pub index: Option<Stamp>,
    /// The settings by which its files were converted.
    pub conversion: String,
    pub root: Folder,
}

/// Both lists are in order of name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Folder {
    /// While the folder has this stamp, it holds no name but those below.
    pub stamp: Option<Stamp>,
    /// Set while its files were as known at the last scan, and have been watched since before it.
    #[serde(skip)]
    pub watch: Option<fs::WatchId>,
    pub files: Vec<(BString, Known)>,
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

impl Folder {
    pub fn set(&mut self, path: &RepoPath, known: Known) {
        let mut folder = self;
        for name in path.parent().components() {
            let index = position(&folder.folders, name).unwrap_or_else(|index| {
                folder.folders.insert(index, (name.into(), Self::default()));
                index
            });
            folder = &mut folder.folders[index].1;
        }
        match position(&folder.files, path.name()) {
            Ok(index) => folder.files[index].1 = known,
            Err(index) => folder.files.insert(index, (path.name().into(), known)),
        }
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
            self.files.retain(|(file, _)| file != name);
            return 1;
        }
        let Ok(index) = position(&self.folders, name) else { return names.len() };
        let inner = &mut self.folders[index].1;
        let depth = inner.remove_below(rest);
        if inner.files.is_empty() && inner.folders.is_empty() {
            self.folders.remove(index);
            return 1;
        }
        1 + depth
    }

    /// Whether it has enough files for a shortcut to save more than it costs.
    pub fn is_large(&self) -> bool {
        fn count(folder: &Folder) -> usize {
            folder.files.len() + folder.folders.iter().map(|(_, inner)| count(inner)).sum::<usize>()
        }
        count(self) >= 1000
    }

    /// Visits every file beneath this folder, which is at `path`.
    pub fn each_file(&self, path: &RepoPath, visit: &mut impl FnMut(RepoPath, Known)) {
        self.files.iter().for_each(|(name, known)| visit(path.join(name), *known));
        self.folders.iter().for_each(|(name, folder)| folder.each_file(&path.join(name), visit));
    }
}

pub(super) fn position<T>(list: &[(BString, T)], name: &[u8]) -> Result<usize, usize> {
    list.binary_search_by(|(entry, _)| entry.as_slice().cmp(name))
}

/// Changes with the shape of anything that is cached.
const CONTEXT: &str = "treegate cache 1";

/// `None` if the cache is missing, damaged or of another version: it is then made again.
pub(super) fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = std::fs::read(path).ok()?;
    let (body, checksum) = bytes.split_last_chunk::<32>()?;
    (blake3::derive_key(CONTEXT, body) == *checksum).then(|| postcard::from_bytes(body).ok())?
}

pub(super) fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut bytes = postcard::to_stdvec(value).map_err(std::io::Error::other).at("write", path)?;
    bytes.extend(blake3::derive_key(CONTEXT, &bytes));
    fs::replace(path, &bytes)
}
