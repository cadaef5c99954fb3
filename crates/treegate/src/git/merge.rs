//! Three-way merges of trees that are clean, or fail. No worktree is involved.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Output;

use bstr::ByteSlice;

use super::listing::Edits;
use super::loose::Drafts;
use super::output::{fields, parse_id};
use super::{Author, Difference, Entry, LARGE_FILE, Repo};
use crate::error::{Error, Result};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;

/// The two sides touch the same path.
struct Overlap;

/// The trees of a merge, and the paths that both sides have changed in different ways.
pub(super) struct Sides<'a> {
    pub base: &'a TreeId,
    pub ours: &'a TreeId,
    pub theirs: &'a TreeId,
    /// Our difference from the base, and theirs.
    pub contested: Vec<[&'a Difference; 2]>,
}

impl Repo {
    /// The two sides of all these `changes`, made one after the other. What others changed in between is
    /// left out, except in a file where that cannot be told apart.
    pub fn sum_of_changes(&self, changes: &[[TreeId; 2]]) -> Result<Option<[TreeId; 2]>> {
        let Some(([old, new], later)) = changes.split_first() else { return Ok(None) };
        let mut new = new.clone();
        for [before, after] in later {
            new = match self.merge_trees(before, &new, after) {
                Err(Error::Conflict { .. }) => {
                    let differences = self.diff(Some(before), after)?;
                    self.edit(&new, differences.iter().map(|it| (&it.path, it.new.as_ref())))?
                }
                merged => merged?,
            };
        }
        Ok(Some([old.clone(), new]))
    }

    /// Makes the change from `base` to `theirs` in `ours`.
    pub fn merge_trees(&self, base: &TreeId, ours: &TreeId, theirs: &TreeId) -> Result<TreeId> {
        if ours == base || ours == theirs {
            return Ok(theirs.clone());
        }
        let disjoint =
            self.write_objects(|drafts| self.merge_disjoint(Some(base), ours, theirs, drafts));
        if let Ok(Some(tree)) = disjoint? {
            return Ok(tree);
        }
        let [ours, theirs] = &self.commits_to_merge([base, ours, theirs])?;
        self.merge_from(base, [ours, theirs], |folder| self.merge_cleanly(folder, [ours, theirs]))
    }

    /// `--merge-base` needs git 2.40, so throw-away commits give the base.
    pub(super) fn commits_to_merge(
        &self,
        [base, ours, theirs]: [&TreeId; 3],
    ) -> Result<[CommitId; 2]> {
        let commit = |tree, parents| self.commit(tree, parents, "merge", Author::Treegate);
        let parent = [commit(base, &[])?];
        Ok([commit(ours, &parent)?, commit(theirs, &parent)?])
    }

    /// Merges `theirs` into `ours`, with the base that their history gives.
    pub fn merge_commits(&self, ours: &CommitId, theirs: &CommitId) -> Result<TreeId> {
        let unrelated = || Error::refused(format!("{theirs} shares no history with {ours}"));
        let base = self.merge_base(ours, theirs)?.ok_or_else(unrelated)?;
        let merge = |folder: &Path| self.merge_cleanly(folder, [ours, theirs]);
        self.merge_from(&self.tree_of(&base)?, [ours, theirs], merge)
    }

    /// `merge` runs git in the folder that it is given. It returns the tree, and the paths that are
    /// known to have conflicts there.
    pub(super) fn merge_from(
        &self,
        base: &TreeId,
        [ours, theirs]: [&CommitId; 2],
        mut merge: impl FnMut(&Path) -> Result<(TreeId, Vec<RepoPath>)>,
    ) -> Result<TreeId> {
        let trees = [self.tree_of(ours)?, self.tree_of(theirs)?];
        let changes = [self.diff(Some(base), &trees[0])?, self.diff(Some(base), &trees[1])?];
        let by_path: BTreeMap<_, _> = changes[0].iter().map(|it| (&it.path, it)).collect();
        let pairs = changes[1].iter().filter_map(|it| Some([*by_path.get(&it.path)?, it]));
        let contested = pairs.filter(|[ours, theirs]| ours.new != theirs.new || ours.new.is_none());
        let sides =
            Sides { base, ours: &trees[0], theirs: &trees[1], contested: contested.collect() };
        self.refuse_large_files(&sides)?;

        let folder = self.merge_folder(&sides, &Vec::from_iter(changes.iter().flatten()))?;
        let mut known = Vec::new();
        let merged = self.write_whole_tree(Some(sides.ours), |_| {
            merge(folder.path()).map(|(tree, conflicts)| {
                known = conflicts;
                tree
            })
        })?;
        self.refuse_dropped_edits(&sides, (&merged, &known), folder.path()).map(|()| merged)
    }

    /// Git needs about ten times a file's size in memory to merge it.
    fn refuse_large_files(&self, sides: &Sides<'_>) -> Result<()> {
        let edits_both = |pair: &&[&Difference; 2]| {
            let id = |entry: &Option<Entry>| entry.as_ref().map(|it| it.id.clone());
            pair.iter().all(|it| id(&it.new) != id(&it.old)) && id(&pair[0].new) != id(&pair[1].new)
        };
        let edited: Vec<_> = sides.contested.iter().filter(edits_both).flatten().copied().collect();
        let large = self.large_among(&[sides.base, sides.ours, sides.theirs], edited)?;
        if large.is_empty() {
            return Ok(());
        }
        let reason = format!(
            "both sides changed these files, and at over {} MiB they are too large to merge",
            LARGE_FILE >> 20
        );
        Err(Error::conflict(reason, large))
    }

    /// `option` says what git is to tell of the conflicts.
    pub(super) fn merge_tree(
        &self,
        folder: &Path,
        option: &str,
        sides: [&CommitId; 2],
    ) -> Result<Output> {
        let drivers = self.settings().quiet_drivers();
        let git = self.git_with_attributes("merge-tree", folder).set_all(drivers).fetching();
        let git = git.args(["--write-tree", "-z", "--no-messages", option]);
        git.args(sides.map(CommitId::as_str)).run_allowing(&[1])
    }

    fn merge_cleanly(
        &self,
        folder: &Path,
        sides: [&CommitId; 2],
    ) -> Result<(TreeId, Vec<RepoPath>)> {
        let has_drivers = !self.settings().quiet_drivers().is_empty();
        let output = self.merge_tree(folder, "--name-only", sides)?;
        let mut fields = fields(&output.stdout);
        let tree = parse_id("merge-tree", fields.next().unwrap_or_default())?;
        if output.status.success() {
            return Ok((TreeId(tree), Vec::new()));
        }
        let paths: Vec<_> = fields
            .filter(|path| !path.is_empty())
            .map(|it| super::before_moved_aside(&RepoPath::new(it)))
            .collect();
        // To git, a driver that cannot be started has found a conflict. Only its output tells.
        let said = crate::truncate_output(output.stderr.to_str_lossy().trim(), 500);
        let reason = match has_drivers && !said.is_empty() {
            true if said.contains("not found") || said.contains("No such file") => {
                format!(
                    "the program of a merge driver is missing ({said}), so these cannot be merged"
                )
            }
            true => format!("a merge driver failed ({said}), so these cannot be merged"),
            false => "the change conflicts with what is there now".to_owned(),
        };
        Err(Error::conflict(reason, &paths))
    }

    /// The usual case, which needs no look inside any file.
    fn merge_disjoint(
        &self,
        base: Option<&TreeId>,
        ours: &TreeId,
        theirs: &TreeId,
        drafts: &mut Drafts<'_>,
    ) -> Result<Result<Option<TreeId>, Overlap>> {
        let base = self.listing(base)?;
        let theirs = self.listing(Some(theirs))?;
        let listing = self.listing(Some(ours))?;
        let mut edits = Edits::new();
        for (name, [base, theirs]) in base.differences(&theirs) {
            let ours = listing.get(name);
            let entry = match [&base, &ours, &theirs]
                .map(|entry| entry.clone().map(Entry::into_tree))
            {
                _ if ours == base => theirs,
                [base @ (None | Some(Some(_))), Some(Some(ours)), Some(Some(theirs))] => {
                    match self.merge_disjoint(base.flatten().as_ref(), &ours, &theirs, drafts)? {
                        Ok(tree) => tree.map(Entry::tree),
                        overlap => return Ok(overlap),
                    }
                }
                _ => return Ok(Err(Overlap)),
            };
            edits.insert(name, entry);
        }
        self.edit_listing(Some(ours), &edits, drafts).map(Ok)
    }
}
