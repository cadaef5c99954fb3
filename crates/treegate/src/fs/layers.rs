//! Folders that are the layers of an overlay, read and written while nothing has them mounted.
//!
//! A layer hides a name in those beneath it with a *whiteout*, which is a device numbered 0. A
//! folder is merged with those of the same name beneath it, unless it is marked *opaque*.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{Dir, FileKind, Stat};
use crate::error::{Context, Result};
use crate::path::RepoPath;

const OPAQUE: &str = "user.overlay.opaque";

pub(crate) fn is_whiteout(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.file_type().is_char_device() && it.rdev() == 0)
}

pub(crate) fn is_opaque(folder: &Path) -> bool {
    let mut value = [0; 1];
    rustix::fs::lgetxattr(folder, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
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

/// Moves all of the layer `upper` into `lower`, so that an overlay shows the same without it.
/// `beneath` are the layers under `lower`. It costs the size of `upper`.
pub(crate) fn merge_down(upper: &Path, lower: &Path, beneath: &[PathBuf]) -> Result<()> {
    let mut pending = vec![(upper.to_owned(), lower.to_owned(), beneath.to_vec())];
    while let Some((upper, lower, beneath)) = pending.pop() {
        let (from, to) = (Dir::open(&upper)?, Dir::open(&lower)?);
        for name in from.names()? {
            let (source, target, path) =
                (from.path_of(&name), to.path_of(&name), RepoPath::new(&name));
            let is_merging = from.owned_child(&name)?.is_some() && !is_opaque(&source);
            if is_merging && to.owned_child(&name)?.is_some() {
                let deeper =
                    if is_opaque(&target) { Vec::new() } else { merged_at(&beneath, &path) };
                pending.push((source, target, deeper));
                continue;
            }
            // What `lower` had there hid the layers beneath, and the folder must go on doing so.
            if is_merging && to.stat(&name)?.is_some() {
                let flags = rustix::fs::XattrFlags::empty();
                rustix::fs::lsetxattr(&source, OPAQUE, b"y", flags).at("mark", &source)?;
            }
            to.remove_all(&name)?;
            // A whiteout with nothing to hide would show up in the listing of its folder.
            if !is_whiteout(&source) || find_in(&beneath, &path).is_some() {
                from.move_to(&name, &to, &name)?;
            }
        }
    }
    Ok(())
}
