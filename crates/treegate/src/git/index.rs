//! Git's commands on an index file, be it treegate's own or a copy of the user's.

use std::collections::BTreeSet;
use std::path::Path;

use super::command::Git;
use super::index_file::IndexFile;
use super::output::parse_stage;
use super::output::{fields, unexpected};
use super::{Conflict, Entry, Repo};
use crate::error::Result;
use crate::fs;
use crate::ids::{ObjectId, TreeId};
use crate::path::RepoPath;

/// With more files than this, git flushes the disk once for all their objects, not once for each.
const MANY_FILES: usize = 64;

/// An index file together with the folder that it describes.
#[derive(Clone, Copy)]
pub(crate) struct Index<'a> {
    repo: &'a Repo,
    pub(super) file: &'a Path,
    pub(super) work_tree: &'a Path,
}

pub(crate) struct IndexEntry {
    pub path: RepoPath,
    pub entry: Entry,
    pub unmerged: bool,
    pub skip_worktree: bool,
    pub assume_unchanged: bool,
}

impl IndexEntry {
    pub fn plain(path: RepoPath, entry: Entry) -> Self {
        Self { path, entry, unmerged: false, skip_worktree: false, assume_unchanged: false }
    }
}

impl Repo {
    pub fn index<'a>(&'a self, file: &'a Path, work_tree: &'a Path) -> Index<'a> {
        Index { repo: self, file, work_tree }
    }
}

impl Index<'_> {
    /// Removes the file, and any lock that a killed git left on it.
    pub fn emptied(self) -> Result<Self> {
        fs::remove_file(self.file)?;
        fs::remove_file(&self.file.with_extension("lock"))?;
        Ok(self)
    }

    /// Whether [`Repo::update_files`] can work on it.
    pub fn can_be_spliced(self) -> bool {
        IndexFile::is_at(self.file)
    }

    /// Writes all of `tree` into a folder that has none of it. A partial clone fetches in one batch.
    pub fn check_out_tree(self, tree: &TreeId, tick: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        // After the checkout, a sync of many objects would have to wait for all of its files too.
        self.repo.sync_objects()?;
        self.repo.fetch_missing(&[tree], None::<[&ObjectId; 0]>)?;
        let git = self.git("read-tree").set("core.fsync", "loose-object,reference,index");
        git.args(["--reset", "-u", tree.0.as_str()]).run_ticking(tick)
    }

    pub fn write_tree(self) -> Result<TreeId> {
        let head = self.repo.head().and_then(|head| self.repo.tree_of(&head.commit)).ok();
        let write = |again: bool| {
            // The index remembers the trees that were written from it, and would skip them.
            let git = self.git("write-tree").args(again.then_some("--ignore-cache-tree"));
            git.arg("--missing-ok").id().map(TreeId)
        };
        self.repo.write_whole_tree(head.as_ref(), write)
    }

    /// Sets or, for `None`, removes entries, without a look at any file.
    pub fn set<'p>(
        self,
        entries: impl IntoIterator<Item = (&'p RepoPath, Option<&'p Entry>)>,
    ) -> Result<()> {
        let mut removals = Vec::new();
        let mut additions = Vec::new();
        for (path, entry) in entries {
            let (input, line) = match entry {
                Some(entry) => (&mut additions, format!("{} {}\t", entry.mode.octal(), entry.id)),
                None => (&mut removals, format!("0 {}\t", "00".repeat(self.repo.hash.length()))),
            };
            input.extend(line.as_bytes().iter().chain(path.as_bytes()).chain(b"\0"));
        }
        removals.append(&mut additions);
        if removals.is_empty() {
            return Ok(());
        }
        fs::fault::point("update-index", self.file)?;
        self.git("update-index").args(["-z", "--index-info"]).input(removals).run().map(drop)
    }

    /// Marks the paths as unmerged, as `git merge` does, so that git's own tools can resolve them.
    pub fn set_unmerged(self, conflicts: &[Conflict]) -> Result<()> {
        let with_stages = || conflicts.iter().filter(|it| it.stages.iter().any(Option::is_some));
        self.set(with_stages().map(|it| (&it.path, None)))?;
        let mut input = Vec::new();
        for Conflict { path, stages, .. } in with_stages() {
            for (stage, entry) in (1..).zip(stages).filter_map(|(n, it)| Some((n, it.as_ref()?))) {
                let line = format!("{} {} {stage}\t", entry.mode.octal(), entry.id);
                input.extend([line.as_bytes(), path.as_bytes(), b"\0"].concat());
            }
        }
        if input.is_empty() {
            return Ok(());
        }
        self.git("update-index").args(["-z", "--index-info"]).input(input).run().map(drop)
    }

    /// Stores the files at `paths` and notes their state.
    pub(super) fn add(self, paths: &BTreeSet<RepoPath>) -> Result<()> {
        // Newer gits give the first object of a batch its name before it is synced.
        let can_batch = || super::check_version().is_ok_and(|it| super::is_before(&it, [2, 48]));
        let method = if paths.len() > MANY_FILES && can_batch() { "batch" } else { "fsync" };
        let git = self.git("update-index").set("core.fsyncMethod", method);
        git.args(["--add", "--remove", "--replace", "-z", "--stdin"]).paths(paths).run().map(drop)
    }

    /// Notes the state of the files that still hold what their entries say.
    pub fn refresh(self) -> Result<()> {
        self.git("update-index")
            .args(["-q", "--unmerged", "--ignore-submodules", "--refresh"])
            .ask()
            .map(drop)
    }

    /// Writes the files at `paths`. `tick` is called a few times a second, and can stop it.
    pub(super) fn check_out(
        self,
        paths: &BTreeSet<RepoPath>,
        tick: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        fs::fault::point("checkout-index", self.work_tree)?;
        self.git("checkout-index")
            .args(["-f", "-u", "-z", "--stdin"])
            .paths(paths)
            .run_ticking(tick)
    }

    pub fn entries(self) -> Result<Vec<IndexEntry>> {
        let output = self.git("ls-files").args(["-z", "-v", "--stage"]).run()?;
        let parse = |line: &[u8]| {
            let (tag, (path, entry, stage)) = (*line.first()?, parse_stage(line.get(2..)?)?);
            Some(IndexEntry {
                path,
                entry,
                unmerged: stage != 0,
                skip_worktree: tag.eq_ignore_ascii_case(&b'S'),
                assume_unchanged: tag.is_ascii_lowercase(),
            })
        };
        fields(&output)
            .map(|line| parse(line).ok_or_else(|| unexpected("ls-files", line)))
            .collect()
    }

    /// The paths whose files may differ from their entries.
    pub fn unsure(self) -> Result<BTreeSet<RepoPath>> {
        let git = self.git("diff-files").args(["-z", "--name-only", "--ignore-submodules=all"]);
        Ok(fields(&git.run()?).map(RepoPath::new).collect())
    }

    fn git(self, subcommand: &str) -> Git {
        self.repo.git_on_files(subcommand, self.work_tree).env("GIT_INDEX_FILE", self.file)
    }
}
