//! Where a command finds its slot.
//!
//! A sandbox that can mount shows the slot at the checkout's own path. Dependencies beside the
//! checkout then resolve, output names the user's own files, and whatever has a path built into
//! it is right in every slot. The checkout's real files are covered.

use std::path::{Path, PathBuf};

use super::Lease;
use crate::error::Result;
use crate::fs::{self, Dir, FileKind};
use crate::path::RepoPath;
use crate::sandbox::{Access, Policy};
use crate::worktree::WorktreeExtras;

/// The paths by which one command knows its folders. It must be kept while the command runs.
pub(super) struct View {
    pub root: PathBuf,
    pub tmp: PathBuf,
    pub cache: PathBuf,
    top: Dir,
    /// What was made in the slot only so that something can be mounted on it.
    mount_points: Vec<RepoPath>,
}

impl Lease {
    /// Lets a command write to the slot where that really is.
    pub(super) fn plain_view(&self, policy: &mut Policy) -> Result<View> {
        let (root, tmp, cache) = (self.path().to_owned(), self.tmp(), self.cache());
        for link in self.mirror.lenders() {
            [link.with_file_name(""), link].iter().for_each(|it| policy.set(it, Access::Read));
        }
        [&root, &tmp, &cache].iter().for_each(|path| policy.set(path, Access::Write));
        Ok(View { top: Dir::open(&root)?, root, tmp, cache, mount_points: Vec::new() })
    }

    /// Shows the slot at the checkout's path. Of the rules that `policy` has for the checkout's
    /// files, those stay that show something ignored. All else must be as the candidate has it.
    pub(super) fn mounted_view(
        &self,
        policy: &mut Policy,
        extras: &WorktreeExtras,
    ) -> Result<View> {
        let root = self.pool.site.repo.work_tree.clone();
        let (top, scratch) = (Dir::open(self.path())?, short_scratch_folder());
        let (tmp, cache) = (scratch.join("tmp"), scratch.join("cache"));
        let mut view = View { root: root.clone(), tmp, cache, top, mount_points: Vec::new() };
        policy.set(&self.pool.top, Access::Hidden);
        let mut inside: Vec<_> = policy
            .take_within(&root)
            .into_iter()
            .map(|(it, access)| (it.clone(), it, access))
            .collect();
        // The submodules of a layered slot are the base's.
        let of_base = self.base.iter().flat_map(|base| fs::list(&base.dir().join("lenders")));
        for link in self.mirror.lenders().into_iter().chain(of_base) {
            match link.starts_with(&root) {
                true => inside.push((link.clone(), link, Access::Read)),
                false => policy.show(&link, &link, Access::Read),
            }
        }
        self.show_part("tree", &root, policy);
        // As a mount of its own it can hold no hard link to a file under test; see `snapshot::watch`.
        policy.show(&self.path().join(".git"), &root.join(".git"), Access::Write);
        for (source, place, access) in inside {
            let path = RepoPath::from_path(place.strip_prefix(&root).unwrap_or(&place));
            let is_within_another = policy.is_shown_within(&place, &root);
            let repo = &self.pool.site.repo;
            let mut trees = extras.files.iter().chain(self.mirror.tree());
            let has_it = |tree| repo.has_anything(tree, &path);
            if access != Access::Hidden
                && path.is_safe()
                && !trees.try_fold(false, |found, tree| has_it(tree).map(|it| it || found))?
                && (is_within_another || self.can_cover(&mut view, &path, &source, access)?)
            {
                policy.show(&source, &place, access);
            }
        }
        Ok(view)
    }

    /// The path by which a worker knows the slot's `tmp`.
    pub fn tmp_as_seen(&self, is_mounted: bool) -> PathBuf {
        if is_mounted { short_scratch_folder().join("tmp") } else { self.tmp() }
    }

    /// Shows the slot's `tree` or its `cache` at `place`, with any layers beneath it.
    pub(super) fn show_part(&self, part: &str, place: &Path, policy: &mut Policy) {
        match self.overlay(part) {
            Some(overlay) => policy.show_overlay(overlay, place),
            None => policy.show(&self.dir().join(part), place, Access::Write),
        }
    }

    /// Whether a command finds a folder at `path`, or a symlink that may lead to one.
    pub fn may_have_folder(&self, path: &Path) -> bool {
        let names = path.components().filter(|it| *it != std::path::Component::CurDir);
        let path = RepoPath::from_path(&names.collect::<PathBuf>());
        let kind = |path: &RepoPath| self.mirror.find(path).map(|(_, stat)| stat.kind);
        path.is_root()
            || kind(&path) == Some(FileKind::Folder)
            || path.ancestors().chain([path.clone()]).any(|it| kind(&it) == Some(FileKind::Symlink))
    }

    /// Whether the checkout's `source` may be mounted at `path`. If so, this makes the mount point,
    /// since a sandbox that made it would follow the candidate's symlinks.
    fn can_cover(
        &self,
        view: &mut View,
        path: &RepoPath,
        source: &Path,
        access: Access,
    ) -> Result<bool> {
        let is_no_folder =
            |it: RepoPath| self.mirror.find(&it).is_some_and(|it| it.1.kind != FileKind::Folder);
        if path.ancestors().any(is_no_folder) {
            return Ok(false);
        } else if let Some((_, present)) = self.mirror.find(path) {
            // The slot's own counts, except that a writable cache is the checkout's.
            return Ok(access == Access::Write && present.kind == FileKind::Folder);
        }
        let is_missing = |it: &RepoPath| view.top.stat_path(it).is_ok_and(|stat| stat.is_none());
        let mut missing: Vec<_> =
            path.ancestors().chain([path.clone()]).filter(is_missing).collect();
        missing.sort();
        let folder = if source.is_dir() { path.clone() } else { path.parent() };
        let is_made = view.top.descend_creating(&folder).is_ok()
            && (source.is_dir()
                || crate::fs::create_new(&self.path().join(path.as_path())).is_ok());
        view.mount_points.extend(missing);
        Ok(is_made)
    }
}

impl Drop for View {
    fn drop(&mut self) {
        for path in self.mount_points.iter().rev() {
            let Ok(Some(folder)) = self.top.descend(&path.parent()) else { continue };
            let is_empty_file = |it: crate::fs::Stat| it.kind == FileKind::File && it.size == 0;
            match folder.stat(path.name()).is_ok_and(|it| it.is_some_and(is_empty_file)) {
                true => _ = folder.remove_all(path.name()),
                false => _ = folder.remove_if_empty(path.name()),
            }
        }
    }
}

/// A folder in the sandbox's own `/tmp`. The name is short because a socket's path has only 108
/// bytes, and unused because a gate may itself run treegate.
fn short_scratch_folder() -> PathBuf {
    let mut names = (0..).map(|number| PathBuf::from(format!("/tmp/gate{number}")));
    names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}
