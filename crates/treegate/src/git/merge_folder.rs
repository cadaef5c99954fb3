//! The temporary folder that a merge runs in.
//!
//! Git takes a merge's attributes from there, and starts merge drivers there. A driver has to find
//! the user's scripts, never a step's, and some drivers write to the file that they merge. So for a
//! driver the folder stands in for the checkout, with copies of the files near those that it merges
//! and links to the rest.

use std::collections::BTreeSet;
use std::path::Path;

use tempfile::TempDir;

use super::command::Git;
use super::merge::Sides;
use super::{Difference, LARGE_FILE, Mode, Repo};
use crate::error::{Context, Result};
use crate::fs::{self, Dir};
use crate::path::RepoPath;

const ATTRIBUTES: &str = ".gitattributes";

impl Repo {
    /// It has our side's attributes for the `changed` paths.
    pub(super) fn merge_folder(
        &self,
        sides: &Sides<'_>,
        changed: &[&Difference],
    ) -> Result<TempDir> {
        let folder =
            TempDir::with_prefix("treegate-merge-").at("write in", std::env::temp_dir())?;
        let top = Dir::open(folder.path())?;
        let above = folders_above(changed.iter().map(|it| &it.path));
        let paths: BTreeSet<_> = above.iter().map(|it| it.join(ATTRIBUTES)).collect();
        for (path, entry) in self.entries(sides.ours, &paths)? {
            if matches!(entry.mode, Mode::File | Mode::Executable) {
                let file = top.descend_creating(&path.parent())?.path_of(path.name());
                std::fs::write(&file, self.contents(&entry.id)?).at("write", file)?;
            }
        }
        if !sides.contested.is_empty() && !self.settings().quiet_drivers().is_empty() {
            // An added file may be the new name of a contested one.
            let added = changed.iter().filter(|it| it.old.is_none()).map(|it| &it.path);
            let merged = sides.contested.iter().map(|pair| &pair[0].path).chain(added);
            let near = folders_above(self.drivers(merged, folder.path())?.keys());
            if !near.is_empty() {
                above.iter().try_for_each(|path| top.descend_creating(path).map(drop))?;
                above
                    .iter()
                    .try_for_each(|path| self.furnish(folder.path(), path, near.contains(path)))?;
            }
        }
        Ok(folder)
    }

    /// A command that takes attributes from `folder` alone.
    pub(super) fn git_with_attributes(&self, subcommand: &str, folder: &Path) -> Git {
        self.git_on_files(subcommand, folder).env("GIT_INDEX_FILE", folder.join(".git-no-index"))
    }

    /// Gives the folder at `path` what the checkout has there.
    fn furnish(&self, top: &Path, path: &RepoPath, copies_files: bool) -> Result<()> {
        for source in fs::list(&self.work_tree.join(path.as_path())) {
            let name = source.file_name().unwrap_or_default();
            let target = top.join(path.as_path()).join(name);
            let is_own = name == ATTRIBUTES || name == ".git" || target.exists();
            let Some(metadata) = source.metadata().ok().filter(|_| !is_own) else { continue };
            if !copies_files || !metadata.is_file() {
                std::os::unix::fs::symlink(&source, &target).at("create", target)?;
            } else if metadata.len() <= LARGE_FILE {
                // The user may delete a file at any moment, and a driver that needs it says so.
                let _ = std::fs::copy(&source, &target);
            }
        }
        Ok(())
    }
}

fn folders_above<'a>(paths: impl Iterator<Item = &'a RepoPath>) -> BTreeSet<RepoPath> {
    paths.flat_map(|path| path.ancestors().chain([RepoPath::default()])).collect()
}
