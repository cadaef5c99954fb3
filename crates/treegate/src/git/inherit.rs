//! What a new worktree's git dir gets from the checkout's, so that git behaves the same in both.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Repo;
use super::settings::Setting;
use crate::error::Result;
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
        self.config_where(|setting| setting.is_per_worktree)
    }

    /// Gives the repository that was lent to `root` all of the checkout's settings, for a command with the user's rights.
    pub fn lend_credentials(&self, root: &Path) -> Result<()> {
        let file = root.join(".git/config");
        let own = self.config_where(|setting| setting.is_local || setting.is_per_worktree);
        let mut text = fs::read(&file)?.unwrap_or_default();
        let harmless = self.harmless_repository_config();
        if let Some(start) = text.find(&harmless) {
            text.splice(start..start + harmless.len(), own);
        }
        fs::replace(&file, &text)
    }

    fn config_where(&self, is_wanted: impl Fn(&Setting) -> bool) -> Vec<u8> {
        let settings = self.settings();
        config_text(settings.all.iter().filter(|it| is_wanted(it)).map(|it| (&it.key, &it.value)))
    }

    /// A filter such as git-crypt keeps its key in the git dir, and looks for it in that of the
    /// worktree where it runs. If there is a filter, `git_dir` gets a link to each thing that is not git's.
    /// `common` is the way from there to the common dir.
    pub fn link_filter_files(&self, git_dir: &Path, common: &Path) {
        for source in self.filter_files(&self.common_dir) {
            if let Some((target, name)) = source.canonicalize().ok().zip(source.file_name()) {
                self.link_each_file(&target, &git_dir.join(name), common, 0);
            }
        }
    }

    /// Those things, in a `common` dir that is this repository's or a submodule's.
    pub(super) fn filter_files(&self, common: &Path) -> Vec<PathBuf> {
        if !self.has_clean_filters() {
            return Vec::new();
        }
        let is_a_filters = |name: &str| {
            let stem = name.split('.').next().unwrap_or_default();
            !(stem.starts_with(|it: char| it.is_ascii_uppercase())
                || stem.starts_with("treegate")
                || name.ends_with(".lock")
                || NOT_A_FILTERS.split_whitespace().any(|known| known == stem))
        };
        let mut files = [fs::list(&self.git_dir), fs::list(common)].concat();
        files.retain(|it| it.file_name().and_then(|name| name.to_str()).is_some_and(is_a_filters));
        files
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

/// The text of a file that has these keys and values.
pub(super) fn config_text(
    settings: impl Iterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
) -> Vec<u8> {
    let escaped =
        |text: &[u8]| text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
    let mut text = Vec::new();
    for (key, value) in settings {
        let key = key.as_ref();
        let Some((table, name)) = key.rsplit_once_str(".") else { continue };
        // The settings of an included file are in the list themselves.
        if table.starts_with(b"include")
            || table == b"extensions"
            || NOT_INHERITED.iter().any(|it| key == it.as_bytes())
        {
            continue;
        }
        let heading = match table.split_once_str(".") {
            Some((section, inner)) => [section, b" \"", &escaped(inner), b"\""].concat(),
            None => table.to_vec(),
        };
        text.extend(
            [b"[", &heading[..], b"]\n\t", name, b" = \"", &escaped(value.as_ref()), b"\"\n"]
                .concat(),
        );
    }
    text
}
