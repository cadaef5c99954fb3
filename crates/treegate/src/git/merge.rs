//! Three-way merges of trees. No worktree is involved, so markers never reach one.

use super::command::{fields, parse_id};
use super::listing::Edits;
use super::loose::Drafts;
use super::{Author, Entry, Repo};
use crate::error::{Error, Result};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;

/// The two sides touch the same path.
struct Overlap;

impl Repo {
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
        // `--merge-base` needs git 2.40, so throw-away commits give the base.
        let commit = |tree, parents| self.commit(tree, parents, "merge", Author::Treegate);
        let base = [commit(base, &[])?];
        self.merge_commits(&commit(ours, &base)?, &commit(theirs, &base)?)
    }

    pub fn merge_commits(&self, ours: &CommitId, theirs: &CommitId) -> Result<TreeId> {
        self.write_whole_tree(Some(&self.tree_of(ours)?), |_| self.merge_tree(ours, theirs))
    }

    fn merge_tree(&self, ours: &CommitId, theirs: &CommitId) -> Result<TreeId> {
        let git =
            self.git("merge-tree").args(["--write-tree", "-z", "--name-only", "--no-messages"]);
        let (clean, output) = git.args([ours.as_str(), theirs.as_str()]).ask()?;
        let mut fields = fields(&output);
        let tree = parse_id("merge-tree", fields.next().unwrap_or_default())?;
        if clean {
            return Ok(TreeId(tree));
        }
        let paths: Vec<_> = fields.filter(|path| !path.is_empty()).map(RepoPath::new).collect();
        Err(Error::conflict("the change conflicts with what is there now", &paths))
    }

    /// The usual case, which needs no look inside any file.
    fn merge_disjoint(
        &self,
        base: Option<&TreeId>,
        ours: &TreeId,
        theirs: &TreeId,
        drafts: &mut Drafts<'_>,
    ) -> Result<Result<Option<TreeId>, Overlap>> {
        let (base, theirs) = (self.listing(base)?, self.listing(Some(theirs))?);
        let (listing, mut edits) = (self.listing(Some(ours))?, Edits::new());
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
