//! Reading and replacing treegate's own files, atomically and, where it matters, durably.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::share::{create_folders, create_new};
use super::{FileKind, Stat, fault};
use crate::error::{Context, Error, Result};

/// `None` if the file does not exist.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some).at("read", path),
    }
}

/// `None` if the file is missing or damaged: for records that can be made again.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// The entries of a folder in order; none if it does not exist.
pub(crate) fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// A reader sees the old content or the new. The caller holds a lock that covers `path`.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let draft = write_draft(path, content)?;
    // A swap, unlike a plain rename, does not make ext4 flush the draft to the disk first.
    let here = rustix::fs::CWD;
    let swap = rustix::fs::RenameFlags::EXCHANGE;
    match rustix::fs::renameat_with(here, &draft, here, path, swap) {
        Ok(()) => super::remove_all(&draft),
        Err(_) => std::fs::rename(draft, path).at("write", path),
    }
}

pub(crate) fn replace_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec(value).at("write", path)?)
}

/// As [`replace`], and the new content survives a power cut.
pub(crate) fn replace_durably(path: &Path, content: &[u8]) -> Result<()> {
    let draft = write_draft(path, content)?;
    sync_all(std::slice::from_ref(&draft))?;
    fault::point("rename", path)?;
    std::fs::rename(draft, path).at("write", path)?;
    sync_all(&[path.with_file_name("")])
}

fn write_draft(path: &Path, content: &[u8]) -> Result<PathBuf> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".draft");
    let draft = PathBuf::from(draft);
    super::remove_all(&draft)?;
    fault::point("write", &draft)?;
    create_new(&draft).and_then(|mut file| file.write_all(content)).at("write", path)?;
    Ok(draft)
}

pub(crate) fn remove_file(path: &Path) -> Result<()> {
    fault::point("remove", path)?;
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.at("remove", path),
    }
}

/// Makes one of treegate's own folders, and checks that no link stands in its place.
pub(crate) fn own_dir(path: &Path) -> Result<()> {
    if Stat::of(path).is_none() {
        fault::point("mkdir", path)?;
        create_folders(path).at("create", path)?;
    }
    match Stat::of(path).map(|stat| stat.kind) {
        Some(FileKind::Folder) => Ok(()),
        _ => Err(Error::worktree(
            path,
            "treegate needs a real folder here, not a symlink or a file; move it away",
        )),
    }
}

/// Flushes files and folders to the disk, side by side so that they share the file system's
/// commits. Those that do not exist are passed over. On macOS the standard library asks for
/// `F_FULLFSYNC`, without which the data would stay in the disk's own cache.
pub(crate) fn sync_all(paths: &[PathBuf]) -> Result<()> {
    paths.iter().try_for_each(|path| fault::point("sync", path))?;
    #[cfg(target_os = "linux")]
    if paths.len() > 200 && !crate::fs::PORTABLE {
        use std::os::unix::fs::MetadataExt;

        let one_per_device: std::collections::BTreeMap<_, _> =
            paths.iter().filter_map(|path| Some((path.metadata().ok()?.dev(), path))).collect();
        return one_per_device.into_values().try_for_each(|path| {
            rustix::fs::syncfs(File::open(path).at("sync", path)?).at("sync", path)
        });
    }
    paths.par_iter().try_for_each(|path| match File::open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(())
        }
        file => file.and_then(|file| file.sync_all()).at("sync", path),
    })
}
