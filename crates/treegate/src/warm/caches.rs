//! Which of the things that gates have left in a slot are build cache. All else is dropped.

use std::collections::BTreeSet;
use std::path::Path;

use super::Dependencies;
use super::build::{Build, in_slot, in_tree, not_ignored};
use super::tools::tracks_everything;
use crate::error::Result;
use crate::fs::{Dir, FileKind, Stat};
use crate::git::Repo;
use crate::path::RepoPath;
use crate::snapshot::{Found, LastScan, list};
use crate::worktree::WorktreeExtras;

/// The folders in which tools keep their caches inside dependencies.
const TOOLS_CACHES: &[&str] = &["__pycache__", ".cache", ".tmp", ".vite", ".vitest"];

/// Whether `path`, which is inside dependencies, is a tool's cache.
pub(crate) fn is_tools_cache(path: &RepoPath) -> bool {
    TOOLS_CACHES.iter().any(|name| name.as_bytes() == path.name())
}

/// The build cache that is in the folder `slot` itself, by paths from there. It is added to `build`.
/// `scan` is of the slot's worktree, since the last command there.
pub(crate) fn find_caches(
    repo: &Repo,
    (slot, scan): (&Path, &LastScan),
    dependencies: Option<&Dependencies>,
    extras: &WorktreeExtras,
    build: &mut Build,
) -> Result<BTreeSet<RepoPath>> {
    build.doubtful.extend(scan.written.iter().cloned());
    let mut caches = BTreeSet::new();
    if extras.settings.keep.is_empty() {
        return Ok(caches);
    }
    let top = Dir::open(&slot.join("tree"))?;
    let mut pending = scan.others.clone();
    let mut others = Vec::new();
    while let Some(found) = pending.pop() {
        let has_dependencies = dependencies.filter(|it| found.path.holds_any(&it.record.paths));
        if let Some(pristine) = has_dependencies.filter(|it| it.record.paths.contains(&found.path))
        {
            let inside = added_to_caches(&top, found, &pristine.files());
            build.of_dependencies.extend(inside.iter().cloned());
            caches.extend(inside);
        } else if has_dependencies.is_none() && (extras.keeps(&found) || extras.keeps_file(&found))
        {
            caches.insert(in_slot(&found.path));
        } else if has_dependencies.is_some() || extras.keeps_inside(&found) {
            pending.extend(list(&top, &found.path)?);
        } else if found.stat.kind != FileKind::Special
            && !tracks_everything(&[slot.join("tree")], &found.path)
        {
            others.push(found.path);
        }
    }
    let is_known = |it: &RepoPath| build.folders.contains(it) || build.of_dependencies.contains(it);
    let new = caches.iter().filter(|it| !is_known(it)).cloned().collect();
    let unignored = not_ignored(repo, &build.tree, new, &[slot.to_owned()])?;
    caches.retain(|folder| !unignored.contains(folder));
    others.extend(unignored.iter().filter_map(in_tree));
    build.dropped.add(&slot.join("tree"), others);

    let own = list(&Dir::open(slot)?, &RepoPath::new("cache"))?.into_iter();
    caches.extend(own.filter(|it| it.stat.kind != FileKind::Special).map(|it| it.path));
    build.folders.extend(caches.iter().cloned());
    Ok(caches)
}

/// What tools have added to their caches in `installed`, of which the folder `pristine` has the original.
fn added_to_caches(top: &Dir, installed: Found, pristine: &Path) -> Vec<RepoPath> {
    let mut added = Vec::new();
    let mut pending = vec![(installed, false)];
    while let Some((found, is_in_cache)) = pending.pop() {
        let is_folder = found.stat.kind == FileKind::Folder;
        let is_cache = is_in_cache || is_folder && is_tools_cache(&found.path);
        if found.stat.kind == FileKind::Special || !(is_folder || is_cache) {
            continue;
        }
        match Stat::of(&pristine.join(found.path.as_path())) {
            None if is_cache => added.push(in_slot(&found.path)),
            Some(Stat { kind: FileKind::Folder, .. }) if is_folder => {
                let inside = list(top, &found.path).unwrap_or_default().into_iter();
                pending.extend(inside.map(|it| (it, is_cache)));
            }
            _ => {}
        }
    }
    added
}
