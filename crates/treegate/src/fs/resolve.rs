//! Paths as people write them in settings.

use std::path::{Path, PathBuf};

/// A configured path: `~/` is the home folder, and a relative one starts at `root`.
pub(crate) fn resolve(path: &Path, root: &Path) -> PathBuf {
    let path = match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => root.join(path),
    };
    canonical(&path)
}

/// `path` with the links in its existing part resolved.
pub(crate) fn canonical(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(path), _, _) => path,
        (_, Some(parent), Some(name)) => canonical(parent).join(name),
        _ => path.to_owned(),
    }
}
