//! What gates have written beside a build cache, such as `dist` or a generated source.
//!
//! That is dropped while the cache stays, and a tool may take the cache for proof that it is still
//! there. So a failure may be due to the cache if the gates have not written all of it again.

use std::path::Path;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::path::RepoPath;
use crate::snapshot::Contents;

/// No more paths are remembered, since some gates give their files a new name each time.
const MAX_PATHS: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Dropped {
    /// Each outermost path in the worktree, with the most names that there have been at and beneath it.
    names: Vec<(RepoPath, u64)>,
    /// True once gates have passed with the cache after all of these had been dropped.
    pub is_harmless: bool,
}

impl Dropped {
    /// Adds these `paths` of the worktree in the folder `root`.
    pub(super) fn add(&mut self, root: &Path, paths: Vec<RepoPath>) {
        if self.names.len() + paths.len() > MAX_PATHS {
            self.names.clear();
        }
        for path in paths.into_iter().take(MAX_PATHS) {
            let count = count_names(root, &path);
            self.note(path, count);
        }
    }

    /// Adds a `path` that had so many `names`.
    pub(super) fn note(&mut self, path: RepoPath, names: u64) {
        match self.names.iter_mut().find(|(known, _)| *known == path) {
            Some((_, most)) => *most = names.max(*most),
            None => {
                self.names.push((path, names));
                self.is_harmless = false;
            }
        }
    }

    /// A path for want of which a gate may have failed with this `output`, in the worktree at `root`.
    pub fn missed(&self, root: &Path, output: &str) -> Option<RepoPath> {
        let is_named = |path: &RepoPath| {
            let stem = path.name().split_str(".").find(|it| !it.is_empty()).unwrap_or_default();
            let is_in_word = |it: Option<&u8>| it.is_some_and(u8::is_ascii_alphanumeric);
            let output = output.as_bytes();
            output.find_iter(stem).any(|start| {
                !is_in_word(output[..start].last()) && !is_in_word(output.get(start + stem.len()))
            })
        };
        let short = self.names.iter().filter(|(path, most)| count_names(root, path) < *most);
        let short: Vec<_> = short.map(|(path, _)| path).collect();
        let unproven = short.first().filter(|_| !self.is_harmless);
        short.iter().find(|path| is_named(path)).or(unproven).map(|path| (*path).clone())
    }
}

fn count_names(root: &Path, path: &RepoPath) -> u64 {
    Contents::at(root, [path], &|_| false).map_or(0, |it| it.tally().names)
}
