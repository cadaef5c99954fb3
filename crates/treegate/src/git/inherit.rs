//! What a new worktree's git dir gets from the checkout's, so that git behaves the same in both.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Repo;
use super::settings::Setting;
use crate::fs;

/// These describe the checkout's own folder. Treegate's worktrees are elsewhere, and are not sparse.
const NOT_INHERITED: &[&str] = &[
    "core.bare",
    "core.repositoryformatversion",
    "core.worktree",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
];

/// What git and treegate keep in a git dir, by the part of the name before any dot. Names in upper
/// case are git's too.
const NOT_A_FILTERS: &str = "branches common commondir config description fsmonitor--daemon gc gitdir hooks index \
    info last-index lfs locked logs lost-found modules objects packed-refs rebase-apply rebase-merge refs reftable \
    remotes rr-cache sequencer shallow sharedindex clock worktrees";

/// A filter's keys are a few files near the top of its folder. A larger folder is some other store,
/// and is linked as a whole.
const MAX_DEPTH: usize = 2;
const MAX_ENTRIES: usize = 64;

impl Repo {
    /// The text of a `config.worktree` with the checkout's own settings, as `git worktree add`
    /// copies them. It is empty if there are none.
    pub(super) fn per_worktree_config(&self) -> Vec<u8> {
        self.config_text(|setting| setting.is_per_worktree)
    }

    /// The text of a `config` with all the settings that the checkout has from its repository.
    pub(super) fn repository_config(&self) -> Vec<u8> {
        self.config_text(|setting| setting.is_local || setting.is_per_worktree)
    }

    fn config_text(&self, is_wanted: impl Fn(&Setting) -> bool) -> Vec<u8> {
        let escaped =
            |text: &[u8]| text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
        let mut text = Vec::new();
        for setting in self.settings().all.iter().filter(|it| is_wanted(it)) {
            let Some((table, name)) = setting.key.rsplit_once_str(".") else { continue };
            // The settings of an included file are in the list themselves.
            if table.starts_with(b"include")
                || table == b"extensions"
                || NOT_INHERITED.iter().any(|key| setting.key == *key)
            {
                continue;
            }
            let heading = match table.split_once_str(".") {
                Some((section, inner)) => [section, b" \"", &escaped(inner), b"\""].concat(),
                None => table.to_vec(),
            };
            text.extend(
                [b"[", &heading[..], b"]\n\t", name, b" = \"", &escaped(&setting.value), b"\"\n"]
                    .concat(),
            );
        }
        text
    }

    /// A filter such as git-crypt keeps its key in the git dir, and looks for it in that of the
    /// worktree where it runs. If there is a filter, `git_dir` gets a link to each thing that is not git's.
    /// `common` is the way from there to the common dir.
    pub fn link_filter_files(&self, git_dir: &Path, common: &Path) {
        if !self.has_clean_filters() {
            return;
        }
        for source in [&self.git_dir, &self.common_dir].into_iter().flat_map(|it| fs::list(it)) {
            let Some(name) = source.file_name().and_then(|name| name.to_str()) else { continue };
            let stem = name.split('.').next().unwrap_or_default();
            let is_gits = stem.starts_with(|it: char| it.is_ascii_uppercase())
                || stem.starts_with("treegate")
                || name.ends_with(".lock")
                || NOT_A_FILTERS.split_whitespace().any(|known| known == stem);
            if let Some(target) = source.canonicalize().ok().filter(|_| !is_gits) {
                self.link_each_file(&target, &git_dir.join(name), common, 0);
            }
        }
    }

    /// Folders are made afresh, so that deleting a file in one, as `git-crypt lock` does, deletes
    /// only a link. A name that is taken is left alone, since then the worktree has its own.
    fn link_each_file(&self, target: &Path, link: &Path, common: &Path, depth: usize) {
        let inside = (target.is_dir() && depth < MAX_DEPTH).then(|| fs::list(target));
        if let Some(inside) = inside.filter(|inside| inside.len() <= MAX_ENTRIES) {
            let _ = fs::own_dir(link);
            for inner in inside {
                let link = link.join(inner.file_name().unwrap_or_default());
                self.link_each_file(&inner, &link, common, depth + 1);
            }
        } else {
            // A relative link still holds after the repository has moved.
            let up = PathBuf::from("../".repeat(depth)).join(common);
            let inside = target.strip_prefix(&self.common_dir).map(|it| up.join(it));
            let _ = std::os::unix::fs::symlink(inside.unwrap_or(target.to_owned()), link);
        }
    }
}
