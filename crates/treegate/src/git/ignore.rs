//! Git's own word on what is ignored.

use std::collections::BTreeSet;
use std::path::Path;

use super::Repo;
use super::command::fields;
use crate::error::Result;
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
