//! What differs between two trees: exactly, for treegate, and with renames, for people.

use std::io::Write;
use std::process::Stdio;

use super::command::{fields, unexpected};
use super::{Entry, Mode, Repo};
use crate::error::{Context, Error, Result};
use crate::ids::TreeId;
use crate::path::{RepoPath, is_safe_name};
use crate::report::{ChangeStatus, FileChange};

/// One path that differs. Neither side is a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Difference {
    pub path: RepoPath,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Difference {
    pub fn involves(&self, mode: Mode) -> bool {
        self.old.iter().chain(&self.new).any(|entry| entry.mode == mode)
    }

    fn status(&self) -> ChangeStatus {
        let is_file = |entry: &Entry| matches!(entry.mode, Mode::File | Mode::Executable);
        match (&self.old, &self.new) {
            (None, _) => ChangeStatus::Added,
            (_, None) => ChangeStatus::Deleted,
            (Some(old), Some(new)) if old.mode == new.mode || is_file(old) && is_file(new) => {
                ChangeStatus::Modified
            }
            _ => ChangeStatus::TypeChanged,
        }
    }
}

/// Deeper trees are refused before they can exhaust the stack.
const MAX_DEPTH: usize = 256;

impl Repo {
    /// The differences in order of path. A name that could lead out of a worktree or into `.git`
    /// is rejected here, so no caller ever holds one.
    pub fn diff(&self, old: Option<&TreeId>, new: &TreeId) -> Result<Vec<Difference>> {
        let mut differences = Vec::new();
        self.walk(&RepoPath::default(), old, Some(new), &mut |difference| {
            let leaf = |entry: Option<Entry>| entry.filter(|entry| entry.mode != Mode::Tree);
            let (old, new) = (leaf(difference.old), leaf(difference.new));
            if old != new {
                differences.push(Difference { path: difference.path, old, new });
            }
        })?;
        differences.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(differences)
    }

    /// Visits every entry that differs, folders included.
    pub(super) fn walk(
        &self,
        folder: &RepoPath,
        old: Option<&TreeId>,
        new: Option<&TreeId>,
        visit: &mut dyn FnMut(Difference),
    ) -> Result<()> {
        if old == new {
            return Ok(());
        }
        if folder.components().count() > MAX_DEPTH {
            return Err(Error::rejected(
                format!("folders nest more than {MAX_DEPTH} deep"),
                [folder],
            ));
        }
        let (old, new) = (self.listing(old)?, self.listing(new)?);
        for (name, [old, new]) in old.differences(&new) {
            let path = folder.join(name);
            if !is_safe_name(name) {
                return Err(Error::rejected(
                    "a path leads out of the checkout or into .git",
                    [&path],
                ));
            }
            let subtrees = [old.clone(), new.clone()].map(|entry| entry?.into_tree());
            self.walk(&path, subtrees[0].as_ref(), subtrees[1].as_ref(), visit)?;
            visit(Difference { path, old, new });
        }
        Ok(())
    }

    /// The change as a report lists it.
    pub fn changes(&self, old: &TreeId, new: &TreeId) -> Result<Vec<FileChange>> {
        let differences = self.diff(Some(old), new)?;
        let has = |status| differences.iter().any(|difference| difference.status() == status);
        if !has(ChangeStatus::Added) || !has(ChangeStatus::Deleted) {
            let change = |difference: &Difference| FileChange {
                path: difference.path.to_path_buf(),
                status: difference.status(),
                old_path: None,
            };
            return Ok(differences.iter().map(change).collect());
        }
        let git = self.git("diff-tree").args(["-r", "-z", "-M", "--name-status"]);
        let output =
            git.arg("--ignore-submodules=none").args([old.0.as_str(), new.0.as_str()]).run()?;
        let mut fields = fields(&output);
        let mut changes = Vec::new();
        while let Some(letter) = fields.next() {
            let status = match letter.first() {
                Some(b'A') => ChangeStatus::Added,
                Some(b'D') => ChangeStatus::Deleted,
                Some(b'R') => ChangeStatus::Renamed,
                Some(b'T') => ChangeStatus::TypeChanged,
                _ => ChangeStatus::Modified,
            };
            let mut next = || fields.next().map(|path| RepoPath::new(path).to_path_buf());
            let old_path = if status == ChangeStatus::Renamed { next() } else { None };
            let path = next().ok_or_else(|| unexpected("diff-tree", letter))?;
            changes.push(FileChange { path, status, old_path });
        }
        Ok(changes)
    }

    /// Streams a patch that `git apply` accepts.
    pub fn write_patch(&self, old: &TreeId, new: &TreeId, to: &mut dyn Write) -> Result<()> {
        let git = self.git("diff-tree").args(["-p", "-M", "--binary", "--no-ext-diff"]);
        let mut child =
            git.args([old.0.as_str(), new.0.as_str()]).stderr(Stdio::piped()).spawn()?;
        let copied = child.stdout.take().map_or(Ok(0), |mut patch| std::io::copy(&mut patch, to));
        let output = child.wait_with_output().at("read", "the patch")?;
        copied.at("write", "the patch")?;
        if !output.status.success() {
            return Err(Error::git("diff-tree", String::from_utf8_lossy(&output.stderr).trim()));
        }
        Ok(())
    }
}
