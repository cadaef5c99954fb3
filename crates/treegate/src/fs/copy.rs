//! Copying and measuring whole folders.

use std::fs::{File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use bstr::ByteSlice;
use rayon::prelude::*;

use super::list;
use crate::cancel::CancelToken;
use crate::error::{Context, Result};
use crate::path::RepoPath;

/// A larger file is not searched for paths.
const MAX_REWRITTEN: u64 = 4 << 20;

/// The files in which installers write the project's path, apart from their launchers.
const NAMES_WITH_PATHS: &[&str] = &[
    ".pth",
    ".egg-link",
    "_finder.py",
    "direct_url.json",
    "pyvenv.cfg",
    ".modules.yaml",
    ".pnpm-workspace-state.json",
    ".pnpm-workspace-state-v1.json",
];

pub(crate) struct CopyRules<'a> {
    /// The path of the project that the files were made for, and of the one that they are for now.
    /// Links, and the files in which installers name the first, are made to name the second.
    pub moves: (&'a Path, &'a Path),
    /// Whether that is done in every text file.
    pub rewrites_all: bool,
    /// Modification times are kept, but none is later than this.
    pub not_after: SystemTime,
    pub cancel: &'a CancelToken,
}

impl<'a> CopyRules<'a> {
    /// For a copy that has the same contents and times.
    pub fn exact(cancel: &'a CancelToken) -> Self {
        let nowhere = Path::new("/");
        Self {
            moves: (nowhere, nowhere),
            rewrites_all: false,
            not_after: SystemTime::now(),
            cancel,
        }
    }
}

/// Whether `folder` holds installed packages, and nothing that was built from the project's sources.
pub(crate) fn is_installation(folder: &Path) -> bool {
    folder.ends_with("node_modules") || folder.join("pyvenv.cfg").exists()
}

/// Copies `path` in the folder `from` to the same place in `to`, where it must not exist. It uses
/// reflinks where the file system has them. What vanishes meanwhile is passed over.
pub(crate) fn copy_tree(
    from: &Path,
    to: &Path,
    path: &RepoPath,
    rules: &CopyRules<'_>,
) -> Result<()> {
    let mut level = vec![path.to_path_buf()];
    while !level.is_empty() {
        let below = level.par_iter().map(|path| copy_entry(from, to, path, rules));
        level = below.collect::<Result<Vec<_>>>()?.concat();
    }
    Ok(())
}

/// Returns what is inside the entry.
fn copy_entry(from: &Path, to: &Path, path: &Path, rules: &CopyRules<'_>) -> Result<Vec<PathBuf>> {
    rules.cancel.check()?;
    let from = from.join(path);
    let to = to.join(path);
    let Ok(metadata) = from.symlink_metadata() else { return Ok(Vec::new()) };
    if metadata.is_dir() {
        std::fs::create_dir(&to).at("create", to)?;
        return Ok(list(&from).iter().filter_map(|it| Some(path.join(it.file_name()?))).collect());
    } else if metadata.is_symlink() {
        let target = rules.moved_link(path, from.read_link().at("read", &from)?);
        std::os::unix::fs::symlink(target, &to).at("create", to)?;
    } else if metadata.is_file() {
        let copied = match rules.moved_text(path, &from, metadata.len()) {
            Some(text) => std::fs::write(&to, text)
                .and_then(|()| std::fs::set_permissions(&to, metadata.permissions())),
            None => reflink_copy::reflink_or_copy(&from, &to).map(drop),
        };
        let date = |()| File::open(&to)?.set_modified(metadata.modified()?.min(rules.not_after));
        copied
            .and_then(date)
            .or_else(|it| if from.exists() { Err(it) } else { Ok(()) })
            .at("copy", from)?;
    }
    Ok(Vec::new())
}

impl CopyRules<'_> {
    fn moved_link(&self, link: &Path, target: PathBuf) -> PathBuf {
        let (old, new) = self.moves;
        let ups = target.components().take_while(|it| *it == Component::ParentDir).count();
        match target.strip_prefix(old) {
            Ok(rest) => new.join(rest),
            // It leads out of the project, to a neighbour that the new place does not have.
            Err(_) if old != new && ups >= link.components().count() => {
                let folder = old.join(link).ancestors().nth(ups + 1).map(Path::to_owned);
                folder
                    .unwrap_or("/".into())
                    .join(target.components().skip(ups).collect::<PathBuf>())
            }
            Err(_) => target,
        }
    }

    /// The new content of `file`, if it is text that names the old project.
    fn moved_text(&self, path: &Path, file: &Path, size: u64) -> Option<Vec<u8>> {
        let [old, new] = [self.moves.0, self.moves.1].map(|it| it.as_os_str().as_bytes());
        let is_launcher = |folder: &Path| {
            folder.ends_with(".bin")
                || folder.ends_with("bin") && folder.with_file_name("pyvenv.cfg").exists()
        };
        let is_installers = || {
            NAMES_WITH_PATHS.iter().any(|end| path.as_os_str().as_bytes().ends_with(end.as_bytes()))
                || file.parent().is_some_and(is_launcher)
        };
        if old == new || size > MAX_REWRITTEN || !(self.rewrites_all || is_installers()) {
            return None;
        }
        let text = std::fs::read(file).ok().filter(|text| !text.contains(&0))?;
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let mut moved = Vec::new();
        let mut done = 0;
        for start in text.find_iter(old) {
            let end = start + old.len();
            if !text[..start].last().is_some_and(is_in_name)
                && !text.get(end).is_some_and(is_in_name)
            {
                moved.extend([&text[done..start], new].concat());
                done = end;
            }
        }
        (done > 0).then(|| [&moved, &text[done..]].concat())
    }
}

/// Whether there are no more than `limit` names beneath `folder`. It looks at no more than that.
pub(crate) fn has_at_most(folder: &Path, limit: usize) -> bool {
    let mut pending = vec![folder.to_owned()];
    let mut count = 0;
    while let Some(folder) = pending.pop().filter(|_| count <= limit) {
        for entry in folder.read_dir().into_iter().flatten().flatten().take(limit + 1) {
            pending.extend(entry.file_type().is_ok_and(|it| it.is_dir()).then(|| entry.path()));
            count += 1;
        }
    }
    count <= limit
}

/// Gives the owner all rights to `path` and the folders beneath it, so that they can delete it. No
/// link is followed.
pub(crate) fn open_up(path: &Path) {
    let open = |folder: &PathBuf| {
        let Some(metadata) = folder.symlink_metadata().ok().filter(|it| it.is_dir()) else {
            return Vec::new();
        };
        if metadata.mode() & 0o700 != 0o700 {
            let _ =
                std::fs::set_permissions(folder, Permissions::from_mode(metadata.mode() | 0o700));
        }
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
            .map(|it| it.path())
            .collect()
    };
    let mut level = vec![path.to_owned()];
    while !level.is_empty() {
        level = level.par_iter().flat_map_iter(open).collect();
    }
}

/// The bytes that `path` and all beneath it take on the disk. A file's names share its size.
pub(crate) fn disk_use(path: &Path) -> u64 {
    let measure = |path: &PathBuf| match path.symlink_metadata() {
        Ok(it) if it.is_dir() => (it.blocks() * 512, list(path)),
        Ok(it) => (it.blocks() * 512 / it.nlink().max(1), Vec::new()),
        Err(_) => (0, Vec::new()),
    };
    let mut total = 0;
    let mut level = vec![path.to_owned()];
    while !level.is_empty() {
        let (sizes, below): (Vec<u64>, Vec<_>) = level.par_iter().map(measure).unzip();
        (total, level) = (total + sizes.iter().sum::<u64>(), below.concat());
    }
    total
}
