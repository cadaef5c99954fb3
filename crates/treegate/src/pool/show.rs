//! The mounts that give a command its slot, at the paths of the slot's view.

use std::path::{Path, PathBuf};

use super::Lease;
use crate::error::Result;
use crate::exec::{Access, Mounts, Overlay, View};
use crate::fs::{self, Dir, FileKind};
use crate::git::PRIVATE_OBJECTS;
use crate::path::RepoPath;
use crate::worktree::WorktreeExtras;

/// What was made in a slot only so that something can be mounted on it. It goes when this is dropped.
pub(super) struct MountPoints {
    top: Dir,
    paths: Vec<RepoPath>,
}

/// Of the rules that `mounts` has for the checkout's files, those stay that show something ignored.
/// All else must be as the candidate has it.
pub(super) fn show_tree(
    lease: &Lease,
    mounts: &mut Mounts,
    extras: &WorktreeExtras,
) -> Result<Option<MountPoints>> {
    let root = &lease.view().root;
    let parts = |link: &Path| {
        let parts = lease.pool.site.repo.lent_parts(link);
        parts
            .into_iter()
            .map(|part| link.join(part).components().collect())
            .collect::<Vec<PathBuf>>()
    };
    if !lease.view().is_mounted {
        for link in lease.mirror.lenders() {
            mounts.set(&link.with_file_name(""), Access::Read);
            for part in parts(&link) {
                mounts.set(&part, Access::Read);
                private_in(&part).inspect(|it| mounts.set(it, Access::Hidden));
            }
        }
        mounts.set(root, Access::Write);
        return Ok(None);
    }

    mounts.set(&lease.pool.top, Access::Hidden);
    let mut inside = mounts.take_within(root);
    // The submodules of a layered slot are the base's.
    let of_base = lease.base.iter().flat_map(|base| fs::list(&base.dir().join("lenders")));
    let mut private = Vec::new();
    for part in lease.mirror.lenders().into_iter().chain(of_base).flat_map(|link| parts(&link)) {
        private.extend(private_in(&part));
        match part.starts_with(root) {
            true => inside.push((part, Access::Read)),
            false => mounts.show(&part, &part, Access::Read),
        }
    }
    show_part(lease, "tree", root, mounts);
    // The repository is writable, whatever the files are.
    mounts.show(&lease.path().join(".git"), &root.join(".git"), Access::Write);

    let mut points = MountPoints { top: Dir::open(lease.path())?, paths: Vec::new() };
    for (place, access) in inside {
        let path = RepoPath::from_path(place.strip_prefix(root).unwrap_or(&place));
        if access == Access::Hidden || !path.is_safe() || is_a_source(lease, extras, &path)? {
            continue;
        }
        if mounts.is_shown_within(&place, root) || points.make(lease, &path, &place, access) {
            mounts.show(&place, &place, access);
        }
    }
    // Git would complain of a folder that is not there.
    let empty = lease.dir().join("empty");
    for place in private {
        fs::own_dir(&empty)?;
        mounts.show(&empty, &place, Access::Read);
    }
    Ok(Some(points))
}

/// The folder of private objects, if a `part` of a lender has one.
fn private_in(part: &Path) -> Option<PathBuf> {
    Some(part.join(PRIVATE_OBJECTS)).filter(|it| it.exists())
}

/// Gives a command its `tmp` and its cache folder.
pub(super) fn show_cache(lease: &Lease, mounts: &mut Mounts) {
    let view = lease.view();
    if view.is_mounted {
        mounts.show(&lease.tmp(), &view.tmp, Access::Write);
        show_part(lease, "cache", &view.cache, mounts);
    } else {
        mounts.set(&view.tmp, Access::Write);
        mounts.set(&view.cache, Access::Write);
    }
}

/// Gives a service the slot's files. What it writes goes to its `own` folder, and where that would take an overlay
/// that cannot be had, it can only read.
pub(super) fn show_copy(lease: &Lease, own: &View, can_layer: bool, mounts: &mut Mounts) {
    mounts.take_within(&own.root);
    if !can_layer {
        return mounts.show(lease.path(), &own.root, Access::Read);
    }
    let beneath = lease.base.iter().flat_map(|_| lease.mirror.lower_layers());
    let lower = [lease.path().to_owned()].into_iter().chain(beneath).collect();
    let upper = own.outer.join("tree");
    mounts.show_overlay(Overlay { lower, upper, scratch: own.outer.join("tree-mount") }, &own.root);
}

/// Gives a service a `tmp` and a cache folder of its `own`.
pub(super) fn show_scratch(own: &View, mounts: &mut Mounts) {
    mounts.show(&own.real_tmp(), &own.tmp, Access::Write);
    mounts.show(&own.outer.join("cache"), &own.cache, Access::Write);
}

/// Shows the slot's `tree` or its `cache` at `place`, with any layers beneath it.
fn show_part(lease: &Lease, part: &str, place: &Path, mounts: &mut Mounts) {
    let upper = lease.dir().join(part);
    let lower = match &lease.base {
        Some(_) if part == "tree" => lease.mirror.lower_layers(),
        Some(base) => base.stack.cache_folders(),
        None => Vec::new(),
    };
    if lower.is_empty() {
        mounts.show(&upper, place, Access::Write);
    } else {
        let scratch = lease.dir().join(format!("{part}-mount"));
        mounts.show_overlay(Overlay { lower, upper, scratch }, place);
    }
}

/// Whether the checkout or the slot has `path` among its files that are not ignored.
fn is_a_source(lease: &Lease, extras: &WorktreeExtras, path: &RepoPath) -> Result<bool> {
    for tree in extras.files.iter().chain(lease.mirror.tree()) {
        if lease.pool.site.repo.has_anything(tree, path)? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl MountPoints {
    /// Whether the checkout's `source` may be mounted at `path`. If so, this makes the mount point,
    /// since a sandbox that made it would follow the candidate's symlinks.
    fn make(&mut self, lease: &Lease, path: &RepoPath, source: &Path, access: Access) -> bool {
        let is_no_folder =
            |it: RepoPath| lease.mirror.find(&it).is_some_and(|it| it.1.kind != FileKind::Folder);
        if path.ancestors().any(is_no_folder) {
            return false;
        } else if let Some((_, present)) = lease.mirror.find(path) {
            // The slot's own counts, except that a writable cache is the checkout's.
            return access == Access::Write && present.kind == FileKind::Folder;
        }
        let is_missing = |it: &RepoPath| self.top.stat_path(it).is_ok_and(|stat| stat.is_none());
        let mut missing: Vec<_> =
            path.ancestors().chain([path.clone()]).filter(is_missing).collect();
        missing.sort();
        self.paths.extend(missing);
        let folder = if source.is_dir() { path.clone() } else { path.parent() };
        self.top.descend_creating(&folder).is_ok()
            && (source.is_dir() || fs::create_new(&lease.path().join(path.as_path())).is_ok())
    }
}

impl Drop for MountPoints {
    fn drop(&mut self) {
        for path in self.paths.iter().rev() {
            let Ok(Some(folder)) = self.top.descend(&path.parent()) else { continue };
            let is_empty_file = |it: fs::Stat| it.kind == FileKind::File && it.size == 0;
            match folder.stat(path.name()).is_ok_and(|it| it.is_some_and(is_empty_file)) {
                true => _ = folder.remove_all(path.name()),
                false => _ = folder.remove_if_empty(path.name()),
            }
        }
    }
}
