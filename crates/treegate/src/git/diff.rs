//! What differs between two trees: exactly, for treegate, and with renames, for people.

use std::collections::{BTreeSet, HashMap};

use bstr::ByteSlice;

use super::output::{fields, unexpected};
use super::{Entry, LARGE_FILE, Mode, Repo};
use crate::error::{Error, Result};
use crate::ids::TreeId;
use crate::path::{RepoPath, is_safe_name};
use crate::report::{ChangeStatus, FileChange, FileStat};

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

    /// As a report lists it, if no rename is looked for.
    pub fn change(&self) -> FileChange {
        FileChange { path: self.path.to_path_buf(), status: self.status(), old_path: None }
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
            let old = leaf(difference.old);
            let new = leaf(difference.new);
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
        let old = self.listing(old)?;
        let new = self.listing(new)?;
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
            return Ok(differences.iter().map(Difference::change).collect());
        }
        // Git would load the large files to see how alike they are.
        let moved = differences.iter().filter(|it| it.old.is_none() || it.new.is_none());
        let renames =
            if self.large_among(&[old, new], moved)?.is_empty() { "-M" } else { "-M100%" };
        let git = self.git("diff-tree").args(["-r", "-z", renames, "--name-status"]);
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

    /// `old` with only those changes towards `new` that are at or beneath one of `paths`. A renamed
    /// file moves if either of its names is there.
    pub fn only_paths(&self, [old, new]: [&TreeId; 2], paths: &[RepoPath]) -> Result<TreeId> {
        let mut wanted = BTreeSet::new();
        for change in self.changes(old, new)? {
            let names: Vec<_> = change.paths().map(RepoPath::from_path).collect();
            if names.iter().any(|name| paths.iter().any(|path| name.is_within(path))) {
                wanted.extend(names);
            }
        }
        let differences = self.diff(Some(old), new)?;
        let chosen = differences.iter().filter(|it| wanted.contains(&it.path));
        self.edit(old, chosen.map(|it| (&it.path, it.new.as_ref())))
    }

    /// How many lines the change adds and removes in each file.
    pub fn line_counts(&self, old: &TreeId, new: &TreeId) -> Result<Vec<FileStat>> {
        // Git would load a large file to count its lines.
        let large = self.diff(Some(old), new)?;
        let large = self.large_among(&[old, new], &large)?;
        let without = |tree| self.edit(tree, large.iter().map(|path| (*path, None)));
        let git = self.git("diff-tree").args(["-r", "-z", "-M", "--numstat", "--no-textconv"]);
        let output = git.args([without(old)?.0.as_str(), without(new)?.0.as_str()]).run()?;
        let mut fields = fields(&output);
        let mut counts = HashMap::new();
        while let Some(field) = fields.next() {
            let mut words = field.splitn_str(3, "\t");
            let mut number = || words.next()?.to_str().ok()?.parse::<u64>().ok();
            let lines = (number(), number());
            // The two names of a renamed file follow.
            let path = words.next().filter(|it| !it.is_empty()).or_else(|| fields.nth(1));
            counts.insert(RepoPath::new(path.unwrap_or_default()).to_path_buf(), lines);
        }
        let with_lines = |change: FileChange| {
            let (added, removed) = counts.get(&change.path).copied().unwrap_or_default();
            FileStat { change, added, removed }
        };
        Ok(self.changes(old, new)?.into_iter().map(with_lines).collect())
    }

    /// The paths of those `differences` between `trees` that have a large file on either side.
    pub(super) fn large_among<'a>(
        &self,
        trees: &[&TreeId],
        differences: impl IntoIterator<Item = &'a Difference>,
    ) -> Result<BTreeSet<&'a RepoPath>> {
        let sides = differences
            .into_iter()
            .flat_map(|it| it.old.iter().chain(&it.new).map(|entry| (&it.path, entry)));
        let sides: Vec<_> = sides.filter(|(_, entry)| entry.mode != Mode::Submodule).collect();
        self.fetch_missing(trees, Some(sides.iter().map(|(_, entry)| &entry.id)))?;
        let mut large = BTreeSet::new();
        for (path, entry) in sides {
            large.extend((self.size_of(&entry.id)? > Some(LARGE_FILE)).then_some(path));
        }
        Ok(large)
    }
}
