//! Series of commits: listing them, making them again on another base, and joining them to a branch.

use std::collections::{BTreeSet, HashSet};

use bstr::ByteSlice;

use super::output::fields;
use super::{Author, Merged, RefName, Repo};
use crate::error::{Error, Result};
use crate::ids::{CommitId, ObjectId, RunId, TreeId};

/// A commit with its parents.
pub(crate) struct Node {
    pub commit: CommitId,
    pub parents: Vec<CommitId>,
}

/// The branches that a team's work is usually based on.
const TRUNKS: [&str; 5] = [
    "refs/heads/main",
    "refs/heads/master",
    "refs/remotes/*/HEAD",
    "refs/remotes/*/main",
    "refs/remotes/*/master",
];

impl Repo {
    /// The commits that the `heads` have and the `known` lack, each after its parents.
    pub fn series(&self, heads: &[CommitId], known: &[CommitId]) -> Result<Vec<Node>> {
        if heads.is_empty() {
            return Ok(Vec::new());
        }
        let git = self.git("rev-list").args(["--topo-order", "--reverse", "--parents", "--stdin"]);
        let node = |line: &[u8]| {
            let mut ids = line.split_str(" ").filter_map(ObjectId::parse).map(CommitId);
            Some(Node { commit: ids.next()?, parents: ids.collect() })
        };
        Ok(git.input(range(heads, known)).run()?.lines().filter_map(node).collect())
    }

    /// Where the refs are that match these `for-each-ref` patterns.
    pub fn tips(&self, patterns: &[&str]) -> Result<Vec<CommitId>> {
        let output = self.git("for-each-ref").arg("--format=%(objectname)").args(patterns).run()?;
        Ok(output.lines().filter_map(ObjectId::parse).map(CommitId).collect())
    }

    /// The commits that a branch can be said to be based on: the checkout's, the main worktree's, their
    /// upstreams and the usual trunks.
    pub fn trunks(&self) -> Result<Vec<CommitId>> {
        let mut all = self.tips(&TRUNKS)?;
        for name in ["HEAD", "HEAD@{upstream}", "main-worktree/HEAD"] {
            all.extend(self.resolve(name).ok());
        }
        Ok(all)
    }

    /// The commits of these `branches`, the stash or a detached HEAD, that no remote is known to have.
    pub fn unpushed(&self, branches: &[RefName]) -> Result<HashSet<CommitId>> {
        let head = self.head()?;
        let mut tips = Vec::from_iter(head.branch.is_none().then_some(head.commit));
        tips.extend(self.stashes()?);
        for branch in branches {
            tips.extend(self.find(branch)?);
        }
        Ok(self
            .series(&tips, &self.tips(&["refs/remotes"])?)?
            .into_iter()
            .map(|it| it.commit)
            .collect())
    }

    /// The same `commits` in the same order, without any that another leads to.
    pub fn without_ancestors(&self, commits: &[CommitId]) -> Result<Vec<CommitId>> {
        if commits.len() < 2 {
            return Ok(commits.to_vec());
        }
        let mut kept: HashSet<_> = self.independent(commits)?.into_iter().collect();
        Ok(commits.iter().filter(|it| kept.remove(it)).cloned().collect())
    }

    /// `commit` with the `upstream` commits merged in. Where they conflict, it has their version.
    pub fn with_upstream(&self, commit: &CommitId, upstream: &[CommitId]) -> Result<CommitId> {
        let mut sum = commit.clone();
        for other in upstream {
            let Some(base) = self.merge_base(&sum, other)?.filter(|it| it != other) else {
                continue;
            };
            let [base, theirs, own] = [&base, other, &sum].map(|it| self.tree_of(it));
            let theirs = theirs?;
            let Merged { tree, conflicts } =
                self.merge_with_markers([&base?, &theirs, &own?], &RunId::random())?;
            let paths = conflicts.iter().flat_map(|it| it.related.iter().chain([&it.path]));
            let paths: BTreeSet<_> = paths.collect();
            let entries = self.entries(&theirs, paths.iter().copied())?;
            let tree = self.edit(&tree, paths.into_iter().map(|it| (it, entries.get(it))))?;
            let message = "treegate: the branch with its base merged in";
            sum = self.commit(&tree, &[sum, other.clone()], message, Author::Treegate)?;
        }
        Ok(sum)
    }

    /// The two sides of what a commit itself changes. For a merge, that is where it differs from every parent.
    pub fn own_change(&self, Node { commit, parents }: &Node) -> Result<[TreeId; 2]> {
        let tree = self.tree_of(commit)?;
        let first = parents.first().map(|it| self.tree_of(it)).transpose()?;
        let mut differences = self.diff(first.as_ref(), &tree)?;
        for other in parents.iter().skip(1) {
            let paths = differences.iter().map(|it| &it.path);
            let theirs = self.entries(&self.tree_of(other)?, paths)?;
            differences.retain(|it| theirs.get(&it.path) != it.new.as_ref());
        }
        let before = match (first, parents.len()) {
            (Some(first), 1) => first,
            _ => self.edit(&tree, differences.iter().map(|it| (&it.path, it.old.as_ref())))?,
        };
        Ok([before, tree])
    }

    /// Makes the commits of a `series` again on top of `onto`, with their authors and messages, as a rebase
    /// does. Returns the last, or `None` if one has a conflict.
    pub fn replay(&self, series: &[Node], onto: &CommitId) -> Result<Option<CommitId>> {
        let mut last = onto.clone();
        for Node { commit, parents } in series {
            let [parent] = &parents[..] else { continue };
            let now = self.tree_of(&last)?;
            match self.merge_trees(&self.tree_of(parent)?, &now, &self.tree_of(commit)?) {
                Err(Error::Conflict { .. }) => return Ok(None),
                Ok(tree) if tree == now => {}
                _ if *parent == last => last = commit.clone(),
                tree => last = self.commit_like(commit, &tree?, &last)?,
            }
        }
        Ok(Some(last))
    }

    /// Whether the `heads` have been made from `tip` by a rebase, so that they can take its place: each commit
    /// that they lack is the user's own, and has a copy among them.
    pub fn is_rebase_of(&self, heads: &[CommitId], tip: &CommitId) -> Result<bool> {
        let tip = std::slice::from_ref(tip);
        let marks = |heads, known| {
            let git =
                self.git("log").args(["-z", "--no-merges", "--format=<%ae> %at %s", "--stdin"]);
            let output = git.input(range(heads, known)).run()?;
            Ok::<Vec<_>, Error>(fields(&output).map(<[u8]>::to_vec).collect())
        };
        let (left, mut copies) = (marks(tip, heads)?, marks(heads, tip)?);
        let user = self.git("var").arg("GIT_AUTHOR_IDENT").run().unwrap_or_default();
        let is_users =
            |mark: &[u8]| mark.split_str(" ").next().is_some_and(|it| user.contains_str(it));
        let mut has_copy =
            |mark: &Vec<u8>| copies.iter().position(|it| it == mark).map(|it| copies.remove(it));
        Ok(!left.is_empty() && left.iter().all(|it| is_users(it) && has_copy(it).is_some()))
    }

    /// The local branches whose names begin with `prefix`, with their commits.
    pub fn branches_under(&self, prefix: &str) -> Result<Vec<(RefName, CommitId)>> {
        let mut all = Vec::new();
        for name in self.refs(&format!("refs/heads/{prefix}"))? {
            all.extend(self.find(&name)?.map(|commit| (name, commit)));
        }
        Ok(all)
    }

    fn commit_like(&self, model: &CommitId, tree: &TreeId, parent: &CommitId) -> Result<CommitId> {
        let contents = self.contents(&model.0)?;
        let (header, message) = contents.split_once_str("\n\n").unwrap_or((&contents, b""));
        let is_kept = |line: &&[u8]| {
            ["author ", "committer ", "encoding "].iter().any(|it| line.starts_with(it.as_bytes()))
        };
        let mut text = format!("tree {tree}\nparent {parent}\n").into_bytes();
        header.lines().filter(is_kept).for_each(|line| text.extend([line, b"\n"].concat()));
        text.extend([b"\n", message].concat());
        self.take_in_for(tree, std::slice::from_ref(parent))?;
        self.write_objects(|drafts| drafts.add("commit", &text)).map(CommitId)
    }
}

/// The input for `--stdin`.
fn range(heads: &[CommitId], known: &[CommitId]) -> Vec<u8> {
    let known = known.iter().map(|it| format!("^{it}\n"));
    heads.iter().map(|it| format!("{it}\n")).chain(known).collect::<String>().into()
}
