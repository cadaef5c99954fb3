//! Which of the things that gates have left in a slot are build cache. All else is dropped.

use std::collections::BTreeSet;

use super::build::{Build, in_slot, not_ignored};
use super::{Lease, Preparation};
use crate::error::Result;
use crate::fs::{self, Dir, FileKind, Stat};
use crate::path::RepoPath;
use crate::snapshot::{Found, list};

/// The folders in which tools keep their caches inside dependencies.
const TOOLS_CACHES: &[&str] = &["__pycache__", ".cache", ".tmp", ".vite", ".vitest"];

/// Whether `path`, which is inside dependencies, is a tool's cache.
pub(super) fn is_tools_cache(path: &RepoPath) -> bool {
    TOOLS_CACHES.iter().any(|name| name.as_bytes() == path.name())
}

impl Lease {
    /// The build cache that is in the slot's own folder, by paths from there. It is noted in `build`.
    /// The slot must have been examined since the last command.
    pub(super) fn find_caches(
        &self,
        build: &mut Build,
        with: &Preparation<'_>,
    ) -> Result<BTreeSet<RepoPath>> {
        build.doubtful.extend(self.mirror.last_scan().written.iter().cloned());
        if with.extras.settings.keep.is_empty() {
            return Ok(BTreeSet::new());
        }
        self.remove_included(with)?;
        let top = Dir::open(self.path())?;
        let no_paths = BTreeSet::new();
        let installed = self.dependencies.as_ref().map_or(&no_paths, |it| &it.record.paths);
        let mut caches = BTreeSet::new();
        let mut pending = self.mirror.last_scan().others.clone();
        while let Some(found) = pending.pop() {
            if installed.contains(&found.path) {
                let inside = self.caches_in_dependencies(&top, found)?;
                build.of_dependencies.extend(inside.iter().cloned());
                caches.extend(inside);
            } else if found.path.holds_any(installed)
                || with.extras.keeps_inside(&found) && !with.extras.keeps(&found)
            {
                pending.extend(list(&top, &found.path)?);
            } else if with.extras.keeps(&found) {
                caches.insert(in_slot(&found.path));
            }
        }
        let is_new =
            |it: &&RepoPath| !build.folders.contains(it) && !build.of_dependencies.contains(it);
        let new = caches.iter().filter(is_new).cloned().collect();
        let unignored = not_ignored(&self.pool.site.repo, &build.tree, new, &[self.dir().into()])?;
        caches.retain(|folder| !unignored.contains(folder));

        let own = list(&Dir::open(self.dir())?, &RepoPath::new("cache"))?.into_iter();
        caches.extend(own.filter(|it| it.stat.kind != FileKind::Special).map(|it| it.path));
        build.folders.extend(caches.iter().cloned());
        Ok(caches)
    }

    /// What tools have added to their caches in `installed`, which is part of the dependencies.
    fn caches_in_dependencies(&self, top: &Dir, installed: Found) -> Result<Vec<RepoPath>> {
        let Some(pristine) = self.dependencies.as_ref().map(|it| it.files()) else {
            return Ok(Vec::new());
        };
        let mut caches = Vec::new();
        let mut pending = vec![(installed, false)];
        while let Some((found, is_in_cache)) = pending.pop() {
            let is_folder = found.stat.kind == FileKind::Folder;
            let is_cache = is_in_cache || is_folder && is_tools_cache(&found.path);
            if found.stat.kind == FileKind::Special || !(is_folder || is_cache) {
                continue;
            }
            match Stat::of(&pristine.join(found.path.as_path())) {
                None if is_cache => caches.push(in_slot(&found.path)),
                Some(Stat { kind: FileKind::Folder, .. }) if is_folder => {
                    let inside = list(top, &found.path).unwrap_or_default().into_iter();
                    pending.extend(inside.map(|it| (it, is_cache)));
                }
                _ => {}
            }
        }
        Ok(caches)
    }

    /// Takes the included files out of the slot, so that they get into no cache and no dependencies.
    pub(super) fn remove_included(&self, with: &Preparation<'_>) -> Result<()> {
        let Some(tree) = self.mirror.tree() else { return Ok(()) };
        let top = Dir::open(self.path())?;
        let included = with.extras.included_beside(&self.pool.site.repo, tree)?;
        included.iter().try_for_each(|path| top.remove_path(path))
    }

    /// Lets the owner delete all that commands have left in a plain slot.
    pub(super) fn open_up(&self) {
        let others = self.mirror.last_scan().others.iter();
        let top = Dir::open(self.path()).ok();
        let is_there = |it: &&Found| {
            top.as_ref().is_some_and(|top| top.stat_path(&it.path).is_ok_and(|it| it.is_some()))
        };
        let others = others.filter(is_there).map(|it| self.path().join(it.path.as_path()));
        others.chain([self.cache(), self.tmp(), self.packages()]).for_each(|it| fs::open_up(&it));
    }
}
