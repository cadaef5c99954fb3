//! Folders that are the layers of an overlay, read and written while nothing has them mounted.
//!
//! A layer hides a name in those beneath it with a *whiteout*, which is a device numbered 0. A
//! folder is merged with those of the same name beneath it, unless it is marked *opaque*.

use std::collections::BTreeSet;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{Dir, FileKind, Stat};
use crate::error::{Context, Result};
use crate::path::RepoPath;

const OPAQUE: &str = "user.overlay.opaque";

fn is_whiteout(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.file_type().is_char_device() && it.rdev() == 0)
}

pub(crate) fn is_opaque(folder: &Path) -> bool {
    let mut value = [0; 1];
    rustix::fs::lgetxattr(folder, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

pub(crate) fn make_transparent(folder: &Path) -> Result<()> {
    if is_opaque(folder) {
        rustix::fs::lremovexattr(folder, OPAQUE).at("mark", folder)
    } else {
        Ok(())
    }
}

/// Makes `path` in the `layer` hide whatever is beneath it.
pub(crate) fn white_out(layer: &Dir, path: &RepoPath) -> Result<()> {
    let place = layer.descend_creating(&path.parent())?.path_of(path.name());
    #[cfg(target_os = "linux")]
    let made = {
        use rustix::fs::{CWD, FileType, Mode};
        rustix::fs::mknodat(CWD, &place, FileType::CharacterDevice, Mode::empty(), 0)
    };
    #[cfg(not(target_os = "linux"))]
    let made = Err::<(), _>(std::io::ErrorKind::Unsupported);
    made.at("create", place)
}

/// The folders that an overlay of `layers`, the top one first, merges at `folder`. No link is followed.
pub(crate) fn merged_at(layers: &[PathBuf], folder: &RepoPath) -> Vec<PathBuf> {
    folder.components().fold(layers.to_vec(), |layers, name| {
        let mut merged = Vec::new();
        for path in layers.iter().map(|layer| layer.join(RepoPath::new(name).as_path())) {
            let Some(stat) = Stat::of(&path) else { continue };
            let is_last = stat.kind != FileKind::Folder || is_opaque(&path);
            merged.extend((stat.kind == FileKind::Folder).then_some(path));
            if is_last {
                break;
            }
        }
        merged
    })
}

/// What an overlay of `layers` has at `path`, and where that really is.
pub(crate) fn find_in(layers: &[PathBuf], path: &RepoPath) -> Option<(PathBuf, Stat)> {
    let name = RepoPath::new(path.name());
    let mut places =
        merged_at(layers, &path.parent()).into_iter().map(|it| it.join(name.as_path()));
    places
        .find_map(|it| Some((Stat::of(&it)?, it)))
        .map(|(stat, it)| (it, stat))
        .filter(|it| !is_whiteout(&it.0))
}

/// Whether the `layer` keeps whatever is beneath it from showing at `path`.
pub(crate) fn hides(layer: &Path, path: &RepoPath) -> bool {
    let mut place = layer.to_owned();
    for name in path.components() {
        place.push(RepoPath::new(name).as_path());
        match Stat::of(&place) {
            None => return false,
            Some(stat) if stat.kind != FileKind::Folder || is_opaque(&place) => return true,
            Some(_) => {}
        }
    }
    false
}

/// Fills the empty folder `merged`, so that an overlay shows the same with it in place of `layers`.
/// Those stay as they are, and share their files with it. `beneath` are the layers under them.
///
/// The result has no opaque folder, so it hides nothing in layers that are not among `beneath`.
pub(crate) fn merge_layers(layers: &[PathBuf], beneath: &[PathBuf], merged: &Path) -> Result<()> {
    let mut pending = vec![(merged.to_owned(), layers.to_vec(), beneath.to_vec(), false)];
    while let Some((merged, layers, beneath, hides_all)) = pending.pop() {
        let hidden = beneath.iter().filter(|_| hides_all);
        let mut names = BTreeSet::new();
        for folder in layers.iter().chain(hidden) {
            names.extend(Dir::open(folder)?.names()?.iter().map(RepoPath::new));
        }
        for name in names {
            let place = merged.join(name.as_path());
            match find_in(&layers, &name) {
                Some((_, stat)) if stat.kind == FileKind::Folder => {
                    let mut folder = std::fs::DirBuilder::new();
                    folder.mode(stat.permissions).create(&place).at("create", &place)?;
                    let hides_all = hides_all || layers.iter().any(|it| hides(it, &name));
                    let inside = |layers| merged_at(layers, &name);
                    pending.push((place, inside(&layers), inside(&beneath), hides_all));
                }
                Some((file, _)) => std::fs::hard_link(file, &place).at("create", &place)?,
                None if find_in(&beneath, &name).is_some() => {
                    white_out(&Dir::open(&merged)?, &name)?
                }
                // A whiteout with nothing to hide would show up in the listing of its folder.
                None => {}
            }
        }
    }
    Ok(())
}
