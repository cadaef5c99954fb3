//! The paths by which commands know their worktree and the folders beside it.
//!
//! A sandbox that can mount shows a slot at the checkout's own path. Dependencies beside the
//! checkout then resolve, output names the user's own files, and whatever has a path built into
//! it is right in every slot. The checkout's real files are covered.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub(crate) struct View {
    pub root: PathBuf,
    pub tmp: PathBuf,
    pub cache: PathBuf,
    /// False if those are the paths at which the folders really are.
    pub is_mounted: bool,
    /// The real folder that has `tmp` and `cache` in it. No command can write to it.
    pub outer: PathBuf,
}

impl View {
    pub fn in_place(root: &Path, outer: &Path) -> Self {
        Self::new(root, outer, outer, false)
    }

    pub fn mounted_at(checkout: &Path, outer: &Path) -> Self {
        Self::new(checkout, &short_scratch_folder(), outer, true)
    }

    fn new(root: &Path, scratch: &Path, outer: &Path, is_mounted: bool) -> Self {
        Self {
            root: root.to_owned(),
            tmp: scratch.join("tmp"),
            cache: scratch.join("cache"),
            is_mounted,
            outer: outer.to_owned(),
        }
    }

    /// Where `tmp` really is.
    pub fn real_tmp(&self) -> PathBuf {
        self.outer.join("tmp")
    }
}

/// A folder in the sandbox's own `/tmp`. The name is short because a socket's path has only 108
/// bytes, and unused because a gate may itself run treegate.
fn short_scratch_folder() -> PathBuf {
    let mut names = (0..).map(|number| PathBuf::from(format!("/tmp/gate{number}")));
    names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}
