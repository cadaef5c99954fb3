//! Merges that keep their conflicts, for a worker to resolve, and the check that it has done so.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::markers::{self, CURRENT};
use super::output::parse_stage;
use super::output::{fields, parse_id, unexpected};
use super::{Entry, LARGE_FILE, Mode, Repo};
use crate::error::{Error, Result};
use crate::ids::{CommitId, ObjectId, RunId, TreeId};
use crate::path::RepoPath;

/// A path that somebody has to decide about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conflict {
    pub path: RepoPath,
    pub description: String,
    /// The path's entry in the common base, on the tip and in the work, as git's index has them.
    pub stages: [Option<Entry>; 3],
    /// The other paths of the same conflict, as after a rename.
    pub related: Vec<RepoPath>,
    /// How many lines that look like markers belong in the file.
    pub harmless_markers: usize,
}

/// A tree in which the files with conflicts have markers.
pub(crate) struct Merged {
    pub tree: TreeId,
    pub conflicts: Vec<Conflict>,
}

impl Repo {
    /// As [`merge_trees`](Self::merge_trees), but it never fails for a conflict. `theirs` is the
    /// work of `run`.
    pub fn merge_with_markers(&self, trees: [&TreeId; 3], run: &RunId) -> Result<Merged> {
        let [base, ours, theirs] = trees;
        let mut rest = theirs.clone();
        let mut unmergeable = Vec::new();
        loop {
            let (paths, reason) = match self.try_with_markers([base, ours, &rest], run) {
                Err(Error::Conflict { paths, reason, .. }) => (paths, reason),
                merged => {
                    let Merged { tree, conflicts } = merged?;
                    return Ok(Merged { tree, conflicts: [conflicts, unmergeable].concat() });
                }
            };
            // These files keep the tip's version, and the merge is made again without them.
            let paths: Vec<_> = paths.iter().map(|path| RepoPath::from_path(path)).collect();
            let old = self.entries(base, &paths)?;
            let without = self.edit(&rest, paths.iter().map(|path| (path, old.get(path))))?;
            if std::mem::replace(&mut rest, without) == rest {
                return Err(Error::conflict(reason, &paths));
            }
            for path in &paths {
                unmergeable.push(self.conflict_at(path, format!("{reason}: {path}"), trees)?);
            }
        }
    }

    /// A conflict about all of `path`, between its versions in the base, on the tip and in the work.
    pub fn conflict_at(
        &self,
        path: &RepoPath,
        description: String,
        trees: [&TreeId; 3],
    ) -> Result<Conflict> {
        let [base, ours, theirs] =
            trees.map(|it| self.entries(it, [path]).map(|mut it| it.remove(path)));
        let stages = [base?, ours?, theirs?];
        let harmless_markers = markers::count_any(&self.text_of(stages[1].as_ref())?);
        Ok(Conflict {
            path: path.clone(),
            description,
            stages,
            related: Vec::new(),
            harmless_markers,
        })
    }

    /// Those of the `conflicts` in the tree `start` that are still there in `end`, and any file that
    /// their markers were copied to. `unmerged` are the paths that the index still has stages for.
    /// After a `rerun` of the same command, such a path is not decided by getting that command's version again.
    pub fn unresolved(
        &self,
        conflicts: &[Conflict],
        [start, end]: [&TreeId; 2],
        unmerged: &BTreeSet<RepoPath>,
        is_rerun: bool,
    ) -> Result<Vec<Conflict>> {
        if conflicts.is_empty() {
            return Ok(Vec::new());
        }
        let edits = self.diff(Some(start), end)?;
        let mut left = Vec::new();
        let is_edited = |path: &RepoPath| edits.binary_search_by(|it| it.path.cmp(path)).is_ok();
        let entries = self.entries(end, conflicts.iter().map(|it| &it.path))?;
        for conflict in conflicts {
            let Conflict { path, related, harmless_markers, .. } = conflict;
            let text = self.text_of(entries.get(path))?;
            let has_markers = markers::count_any(&text) > *harmless_markers;
            let is_overwritten = is_rerun && entries.get(path) == conflict.stages[2].as_ref();
            let is_decided = related.iter().chain([path]).any(is_edited) && !is_overwritten;
            if has_markers || unmerged.contains(path) && !is_decided {
                left.push(conflict.clone());
            }
        }
        self.add_strayed_markers(&mut left, [start, end]).map(|()| left)
    }

    /// Adds to the `known` conflicts each file that has gained treegate's markers from `old` to `new`.
    pub fn add_strayed_markers(
        &self,
        known: &mut Vec<Conflict>,
        [old, new]: [&TreeId; 2],
    ) -> Result<()> {
        let count =
            |it: &Option<Entry>| self.text_of(it.as_ref()).map(|it| markers::count_labelled(&it));
        for edit in self.diff(Some(old), new)? {
            if known.iter().all(|it| it.path != edit.path) && count(&edit.new)? > count(&edit.old)?
            {
                let description = format!("{} has conflict markers in it", edit.path);
                let conflict = self.conflict_at(&edit.path, description, [old, old, new])?;
                known.push(Conflict { stages: Default::default(), ..conflict });
            }
        }
        Ok(())
    }

    /// The stretches between markers at `path`, each with the number of its first line.
    pub fn hunks(&self, tree: &TreeId, path: &RepoPath) -> Result<Vec<(usize, String)>> {
        let text = self.text_of(self.entries(tree, [path])?.get(path))?;
        let joined = |lines| bstr::join("\n", lines).to_str_lossy().into_owned();
        Ok(markers::hunks(&text).into_iter().map(|(line, lines)| (line, joined(lines))).collect())
    }

    /// It fails with a conflict for the files that git cannot be trusted to merge.
    fn try_with_markers(&self, trees: [&TreeId; 3], run: &RunId) -> Result<Merged> {
        let [ours, theirs] = self.commits_to_merge(trees)?;
        let labels = [(&ours, CURRENT.to_owned()), (&theirs, markers::label_of(run))];
        let mut conflicts = Vec::new();
        let tree = self.merge_from(trees[0], [&ours, &theirs], |folder| {
            let output = self.merge_tree(folder, "--messages", [&ours, &theirs])?;
            let tree;
            (tree, conflicts) = parse(&output.stdout)?;
            Ok((tree, conflicts.iter().map(|it| it.path.clone()).collect()))
        })?;
        let mut entries = self.entries(&tree, conflicts.iter().map(|it| &it.path))?;
        for conflict in &mut conflicts {
            let count = |stage: usize| {
                self.text_of(conflict.stages[stage].as_ref()).map(|it| markers::count_any(&it))
            };
            let base = count(0)?;
            let ours = count(1)?;
            let theirs = count(2)?;
            conflict.harmless_markers = (ours + theirs).saturating_sub(base).max(ours).max(theirs);
            conflict.description = relabel(conflict.description.as_bytes(), &labels)
                .to_str_lossy()
                .replace("Version the ", "The ");
            let text = self.text_of(entries.get(&conflict.path))?;
            let labelled = relabel(&text, &labels);
            if let Some(entry) = entries.get_mut(&conflict.path).filter(|_| labelled != text) {
                entry.id = self.store_blob(&labelled)?;
            }
        }
        Ok(Merged { tree: self.with_entries(&tree, &entries)?, conflicts })
    }

    /// It is empty for anything but a file that is small enough to have been merged.
    pub fn text_of(&self, entry: Option<&Entry>) -> Result<Vec<u8>> {
        match entry.filter(|it| matches!(it.mode, Mode::File | Mode::Executable)) {
            Some(it) if self.size_of(&it.id)? <= Some(LARGE_FILE) => self.contents(&it.id),
            _ => Ok(Vec::new()),
        }
    }

    /// As [`text_of`](Self::text_of), with any bytes that are no UTF-8 replaced.
    pub fn string_of(&self, entry: Option<&Entry>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.text_of(entry)?).into_owned())
    }
}

/// Where a file and a folder meet, git moves the file aside to `NAME~COMMIT`. This gives the name.
pub(crate) fn before_moved_aside(path: &RepoPath) -> RepoPath {
    match path.as_bytes().rsplit_once_str("~") {
        Some((name, commit)) if ObjectId::parse(commit).is_some() => RepoPath::new(name),
        _ => path.clone(),
    }
}

/// Git calls each side by the id of its throw-away commit, which tells a reader nothing.
fn relabel(text: &[u8], labels: &[(&CommitId, String); 2]) -> Vec<u8> {
    let mut text = text.to_vec();
    for (commit, label) in labels {
        // After a `~`, the id is part of the name of a file that git has moved aside.
        for before in [" ", "("] {
            text = text.replace(format!("{before}{commit}"), format!("{before}{label}"));
        }
    }
    text
}

/// `git merge-tree` prints the tree, the stages of the paths with conflicts, and then its messages.
fn parse(output: &[u8]) -> Result<(TreeId, Vec<Conflict>)> {
    let mut fields = fields(output);
    let mut conflicts = BTreeMap::new();
    let tree = TreeId(parse_id("merge-tree", fields.next().unwrap_or_default())?);
    for field in fields.by_ref().take_while(|field| !field.is_empty()) {
        let (path, entry, stage) = parse_stage(field)
            .filter(|it| (1..=3).contains(&it.2))
            .ok_or_else(|| unexpected("merge-tree", field))?;
        let (description, stages, related, harmless_markers) = Default::default();
        let blank = Conflict { path: path.clone(), description, stages, related, harmless_markers };
        conflicts.entry(path).or_insert(blank).stages[stage - 1] = Some(entry);
    }
    while let Some(count) = fields.next().and_then(|it| it.to_str().ok()?.parse().ok()) {
        let paths: Vec<_> = fields.by_ref().take(count).map(RepoPath::new).collect();
        let kind = fields.next().unwrap_or_default();
        let message = fields.next().unwrap_or_default();
        for path in paths.iter().filter(|_| kind.starts_with(b"CONFLICT")) {
            let Some(Conflict { description, related, .. }) = conflicts.get_mut(path) else {
                continue;
            };
            related.extend(paths.iter().filter(|it| *it != path).cloned());
            // The first message says the most.
            if description.is_empty() {
                *description = message.trim().to_str_lossy().trim_start_matches("warning: ").into();
            }
        }
    }
    Ok((tree, conflicts.into_values().collect()))
}
