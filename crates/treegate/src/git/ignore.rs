//! Git's own word on what is ignored.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;

use super::output::fields;
use super::{Mode, Repo};
use crate::error::{Context, Result};
use crate::fs::Dir;
use crate::ids::TreeId;
use crate::path::RepoPath;

impl Repo {
    /// Those of `paths` that the ignore rules in `work_tree` match, tracked or not.
    pub fn ignored<'a>(
        &self,
        work_tree: &Path,
        paths: impl IntoIterator<Item = &'a RepoPath>,
    ) -> Result<BTreeSet<RepoPath>> {
        // The prefix keeps a leading `:` from being read as pathspec magic.
        let dot = RepoPath::new(".");
        let paths: Vec<_> = paths.into_iter().map(|path| dot.join(path.as_bytes())).collect();
        if paths.is_empty() {
            return Ok(BTreeSet::new());
        }
        let git = self.git("check-ignore").work_tree(work_tree).env("GIT_FLUSH", "0");
        let (_, output) = git.args(["--no-index", "-z", "--stdin"]).paths(&paths).ask()?;
        Ok(fields(&output).filter_map(|path| path.strip_prefix(b"./")).map(RepoPath::new).collect())
    }

    /// Those of `folders` that a checkout of `tree` would ignore.
    pub fn ignored_folders(
        &self,
        tree: &TreeId,
        folders: &[RepoPath],
    ) -> Result<BTreeSet<RepoPath>> {
        self.ignored_in(tree, folders, &[])
    }

    /// The checkout's ignored files and folders that the rules of `before` ignore, and those of `after` do not.
    pub fn no_longer_ignored(&self, before: &TreeId, after: &TreeId) -> Result<Vec<RepoPath>> {
        let git = self.git("ls-files").args([
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ]);
        let output = git.run()?;
        let mut folders = Vec::new();
        let mut files = Vec::new();
        for path in fields(&output) {
            match path.strip_suffix(b"/") {
                Some(folder) => folders.push(RepoPath::new(folder)),
                None => files.push(RepoPath::new(path)),
            }
        }
        let still = self.ignored_in(after, &folders, &files)?;
        Ok(self.ignored_in(before, &folders, &files)?.difference(&still).cloned().collect())
    }

    fn ignored_in(
        &self,
        tree: &TreeId,
        folders: &[RepoPath],
        files: &[RepoPath],
    ) -> Result<BTreeSet<RepoPath>> {
        if folders.is_empty() && files.is_empty() {
            return Ok(BTreeSet::new());
        }
        let scratch = tempfile::tempdir().at("write in", std::env::temp_dir())?;
        let top = Dir::open(scratch.path())?;
        folders.iter().try_for_each(|folder| top.descend_creating(folder).map(drop))?;
        let above =
            folders.iter().chain(files).flat_map(RepoPath::ancestors).chain([RepoPath::default()]);
        let rules: BTreeSet<_> = above.map(|folder| folder.join(".gitignore")).collect();
        for (path, entry) in self.entries(tree, &rules)? {
            if matches!(entry.mode, Mode::File | Mode::Executable) {
                top.descend_creating(&path.parent())?
                    .put(path.name(), &self.contents(&entry.id)?)?;
            }
        }
        self.ignored(scratch.path(), folders.iter().chain(files))
    }

    /// The checkout's untracked files that match the patterns in the file `patterns`.
    pub fn untracked_matching(&self, patterns: &Path) -> Result<Vec<RepoPath>> {
        let git = self.git("ls-files").args(["-z", "--others", "--ignored", "--exclude-from"]);
        let output = git.arg(patterns).run()?;
        Ok(fields(&output).filter(|path| !path.ends_with(b"/")).map(RepoPath::new).collect())
    }

    /// Whether the index has `path`, and marks it as outside the sparse checkout.
    pub fn is_left_out(&self, path: &RepoPath) -> Result<bool> {
        Ok(self.git("ls-files").args(["-t", "--"]).arg(path.as_path()).run()?.starts_with(b"S "))
    }

    /// The paths that `git status` lists in this worktree, whatever its settings.
    pub fn status(&self) -> Result<Vec<RepoPath>> {
        let git = self.git_on_files("status", &self.work_tree).args(["--porcelain", "-z"]);
        let output = git.args(["--no-renames", "-unormal", "--ignore-submodules=none"]).run()?;
        Ok(fields(&output).filter_map(|line| line.get(3..)).map(RepoPath::new).collect())
    }
}

/// Whether `folder` has a `.gitignore` that ignores all of it, as many tools write for their caches.
pub(crate) fn ignores_itself(folder: &Path) -> bool {
    let file = folder.join(".gitignore");
    let is_small = file.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() < 4096);
    let rules = is_small.then(|| std::fs::read(file).ok()).flatten().unwrap_or_default();
    rules.lines().any(|line| line == b"*") && !rules.lines().any(|line| line.starts_with(b"!"))
}
