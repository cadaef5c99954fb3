//! Paths as people write them in settings.

use std::path::{Path, PathBuf};

/// A configured path: `~/` is the home folder, and a relative one starts at `root`.
pub(crate) fn resolve(path: &Path, root: &Path) -> PathBuf {
    canonical(&as_written(path, root))
}

/// The same, with any links still in it.
pub(crate) fn as_written(path: &Path, root: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => root.join(path),
    }
}

/// Each symlink that has to be followed to reach `path`: its own canonical place, and its target.
pub(crate) fn links_on_the_way(path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let mut links = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop().filter(|_| links.len() < 40) {
        for (step, target) in path.ancestors().filter_map(|it| Some((it, it.read_link().ok()?))) {
            let (Some(parent), Some(name)) = (step.parent().map(canonical), step.file_name())
            else {
                continue;
            };
            pending.push(parent.join(&target));
            links.push((parent.join(name), target));
        }
    }
    links
}

/// `path` with the links in its existing part resolved.
pub(crate) fn canonical(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(path), _, _) => path,
        (_, Some(parent), Some(name)) => canonical(parent).join(name),
        _ => path.to_owned(),
    }
}
