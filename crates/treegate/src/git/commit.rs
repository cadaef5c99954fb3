//! Making commits and asking about their ancestry.

use std::time::{Duration, SystemTime};

use bstr::ByteSlice;

use super::Repo;
use super::output::{fields, unexpected};
use crate::error::{Error, Result};
use crate::ids::{CommitId, ObjectId, TreeId};

/// The message of the commit that holds the user's uncommitted edits in a slot.
pub(crate) const UNCOMMITTED: &str = "treegate: uncommitted edits";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Author {
    /// With the user's identity and signing settings.
    User,
    /// For bookkeeping: needs no identity and is never signed.
    Treegate,
}

impl Repo {
    pub fn commit(
        &self,
        tree: &TreeId,
        parents: &[CommitId],
        message: &str,
        author: Author,
    ) -> Result<CommitId> {
        let message = format!("{}\n", message.trim_end());
        if message.contains('\0') {
            return Err(Error::usage("a commit message cannot hold a NUL byte; take it out"));
        }
        self.require(&tree.0)?;
        self.take_in_for(tree, parents)?;
        if author == Author::Treegate {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let who = format!("treegate <treegate@localhost> {now} +0000");
            let parents: String =
                parents.iter().map(|parent| format!("parent {parent}\n")).collect();
            let text = format!("tree {tree}\n{parents}author {who}\ncommitter {who}\n\n{message}");
            return self
                .write_objects(|drafts| drafts.add("commit", text.as_bytes()))
                .map(CommitId);
        }
        // `commit-tree` does not read this setting itself.
        let setting = self.git("config").args(["--type=bool", "commit.gpgSign"]).ask()?.1;
        let sign = setting.starts_with(b"true").then_some("-S");
        let git = if sign.is_some() { Self::git_in_foreground } else { Self::git };
        let parents = parents.iter().flat_map(|parent| ["-p", parent.as_str()]);
        let git = git(self, "commit-tree").args(sign).args(parents).arg(tree.0.as_str());
        git.input(message.into()).id().map(CommitId)
    }

    /// A commit of a checkout's files, which are `tree`: its `head`, or one on top of that.
    pub fn commit_of_files(&self, tree: &TreeId, head: &CommitId) -> Result<CommitId> {
        if self.tree_of(head)? == *tree {
            return Ok(head.clone());
        }
        self.commit(tree, std::slice::from_ref(head), UNCOMMITTED, Author::Treegate)
    }

    /// Whether git knows who the user is.
    pub fn has_identity(&self) -> bool {
        ["GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"]
            .iter()
            .all(|name| self.git("var").arg(name).run().is_ok())
    }

    pub fn tree_of(&self, commit: &CommitId) -> Result<TreeId> {
        let missing = || Error::git("cat-file", format!("commit {commit} is missing"));
        self.lookup(&format!("{commit}^{{tree}}"))?.map(TreeId).ok_or_else(missing)
    }

    /// The commit that the user means by `revision`.
    pub fn resolve(&self, revision: &str) -> Result<CommitId> {
        let in_full = format!("refs/{revision}");
        let is_own = revision.starts_with(super::RefName::OWN)
            || ["runs/", "saved/", "landed/", "pipelines/"]
                .iter()
                .any(|kind| in_full.starts_with(&[super::RefName::OWN, kind].concat()));
        let git = if is_own { self.git_in_store("rev-parse") } else { self.git("rev-parse") };
        let git = git.args(["--verify", "-q", "--end-of-options"]);
        let object = ObjectId::parse(git.arg(revision).ask()?.1.trim_ascii());
        let commit = object.map(|id| self.lookup(&format!("{id}^{{commit}}"))).transpose()?;
        commit.flatten().map(CommitId).ok_or_else(|| {
            Error::usage(format!(
                "`{revision}` is not a commit; give a branch, a tag or a commit id"
            ))
        })
    }

    pub fn is_ancestor(&self, ancestor: &CommitId, of: &CommitId) -> Result<bool> {
        let git = self.git("merge-base").args(["--is-ancestor", ancestor.as_str(), of.as_str()]);
        Ok(git.ask()?.0)
    }

    /// `None` for unrelated histories.
    pub fn merge_base(&self, a: &CommitId, b: &CommitId) -> Result<Option<CommitId>> {
        let (_, output) = self.git("merge-base").args([a.as_str(), b.as_str()]).ask()?;
        Ok(ObjectId::parse(output.trim_ascii()).map(CommitId))
    }

    /// Those of the `commits` that no other one leads to.
    pub(super) fn independent(&self, commits: &[CommitId]) -> Result<Vec<CommitId>> {
        let git = self.git("merge-base").arg("--independent");
        let output = git.args(commits.iter().map(CommitId::as_str)).run()?;
        Ok(output.lines().filter_map(ObjectId::parse).map(CommitId).collect())
    }

    /// How many commits `commit` has that `other` lacks, and the other way round.
    pub fn ahead_behind(&self, commit: &CommitId, other: &CommitId) -> Result<(u32, u32)> {
        let git = self.git("rev-list").args(["--left-right", "--count"]);
        let output = git.arg(format!("{commit}...{other}")).run()?;
        let mut counts = output.fields().filter_map(|count| count.to_str().ok()?.parse().ok());
        counts.next().zip(counts.next()).ok_or_else(|| unexpected("rev-list", &output))
    }

    /// The messages of the commits after `base` up to `tip`, oldest first.
    pub fn messages(&self, base: &CommitId, tip: &CommitId) -> Result<Vec<String>> {
        let git = self.git("log").args(["-z", "--reverse", "--format=%B", "--encoding=UTF-8"]);
        let output = git.args([&format!("{base}..{tip}"), "--"]).run()?;
        Ok(fields(&output).map(|message| message.to_str_lossy().trim().to_owned()).collect())
    }

    /// The first-parent commits after `base` up to `tip` that touch one of `paths`, oldest first.
    pub fn commits_touching(
        &self,
        base: &CommitId,
        tip: &CommitId,
        paths: &[crate::path::RepoPath],
    ) -> Result<Vec<CommitId>> {
        let git = self.git("rev-list").args(["--reverse", "--first-parent"]);
        let git = git.env("GIT_LITERAL_PATHSPECS", "1").args([&format!("{base}..{tip}"), "--"]);
        let output = git.args(paths.iter().map(|path| path.as_path())).run()?;
        Ok(output.lines().filter_map(ObjectId::parse).map(CommitId).collect())
    }

    /// The first parent of `commit`, if its message begins with `start`.
    pub fn parent_if_begun(&self, commit: &CommitId, start: &str) -> Result<Option<CommitId>> {
        let contents = self.contents(&commit.0)?;
        let matches =
            contents.split_once_str("\n\n").is_some_and(|(_, it)| it.starts_with(start.as_bytes()));
        Ok(if matches { self.lookup(&format!("{commit}^"))?.map(CommitId) } else { None })
    }

    /// The commits that were made in a worktree, newest first, as far as its reflog tells.
    pub fn commits_made_in(&self, worktree: &super::Registration) -> Vec<CommitId> {
        let log = self.reflog(worktree);
        let made = log.lines().rev().filter(|line| line.contains_str("\tcommit"));
        let ids = made.filter_map(|line| ObjectId::parse(line.split_str(" ").nth(1)?));
        ids.filter_map(|id| self.lookup(&format!("{id}^{{commit}}")).ok()?.map(CommitId)).collect()
    }

    /// Whether that reflog shows commits, and no other move of HEAD.
    pub fn has_only_committed(&self, worktree: &super::Registration) -> bool {
        let log = self.reflog(worktree);
        !log.is_empty() && log.lines().all(|line| line.contains_str("\tcommit"))
    }

    /// The entries of the stash, which all worktrees share.
    pub fn stashes(&self) -> Result<Vec<CommitId>> {
        if self.lookup("refs/stash")?.is_none() {
            return Ok(Vec::new());
        }
        let output = self.git("rev-list").args(["--walk-reflogs", "refs/stash", "--"]).run()?;
        Ok(output.lines().filter_map(ObjectId::parse).map(CommitId).collect())
    }

    pub fn commit_time(&self, commit: &CommitId) -> Result<SystemTime> {
        let contents = self.contents(&commit.0)?;
        let committer = contents.lines().find(|line| line.starts_with(b"committer "));
        let seconds = committer
            .and_then(|line| line.rsplit_str(" ").nth(1)?.to_str().ok()?.parse::<u32>().ok());
        Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.unwrap_or(0).into()))
    }

    /// Whether a remote has every commit of HEAD and of the branches.
    pub fn is_all_pushed(&self) -> Result<bool> {
        Ok(self
            .git("rev-list")
            .args(["-1", "HEAD", "--branches", "--not", "--remotes", "--tags", "--"])
            .run()?
            .is_empty())
    }

    /// Whether a branch, a tag or a remote-tracking ref leads to `commit`.
    pub fn is_on_a_branch(&self, commit: &CommitId) -> Result<bool> {
        let git = self.git("rev-list").args(["-1", commit.as_str()]);
        Ok(git.args(["--not", "--branches", "--tags", "--remotes"]).run()?.is_empty())
    }

    /// Whether a local branch other than `branch` leads to `commit`.
    pub fn is_on_another_branch(&self, commit: &CommitId, branch: &super::RefName) -> Result<bool> {
        let git = self.git("rev-list").args(["-1", commit.as_str(), "--not"]);
        Ok(git.args([&format!("--exclude={branch}"), "--branches"]).run()?.is_empty())
    }

    /// The reflog of a worktree's HEAD, oldest first. Each line has the new commit as its second
    /// word, and the reason after a tab.
    fn reflog(&self, worktree: &super::Registration) -> Vec<u8> {
        let path = worktree.git_dir.join("logs/HEAD");
        // A lent repository keeps its refs in files, whatever this one does.
        if !self.uses_reftable() || path.exists() {
            return path.is_file().then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
        }
        let git = self.git("log").args(["--walk-reflogs", "--format=- %H %x09%gs"]);
        let log = git
            .args([&format!("worktrees/{}/HEAD", worktree.name()), "--"])
            .run()
            .unwrap_or_default();
        // Registering the worktree made an entry with no reason.
        log.lines_with_terminator()
            .rev()
            .filter(|line| !line.ends_with(b"\t\n"))
            .flatten()
            .copied()
            .collect()
    }
}
