//! Refs: reading HEAD, moving branches by compare-and-swap, and treegate's own names.

use std::fmt;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::Repo;
use super::command::Git;
use crate::error::{Error, Result};
use crate::fs::{self, Stat};
use crate::ids::{CommitId, RunId};

/// A full, valid ref name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct RefName(pub(super) String);

impl RefName {
    /// The start of the name of each ref that holds work.
    pub const OWN: &str = "refs/treegate/";

    /// A run's work.
    pub fn run(run: &RunId) -> Self {
        Self(format!("refs/treegate/runs/{run}"))
    }

    /// What a run's landing left, on top of what it found.
    pub fn landed(run: &RunId) -> Self {
        Self(format!("refs/treegate/landed/{run}"))
    }

    /// Files that would otherwise have been lost.
    pub fn saved(id: &RunId) -> Self {
        Self(format!("refs/treegate/saved/{id}"))
    }

    /// In a submodule: a commit that a step moved it to.
    pub fn commit(commit: &CommitId) -> Self {
        Self(format!("refs/treegate/commits/{commit}"))
    }

    /// The private tip of an atomic pipeline.
    pub fn pipeline(run: &RunId) -> Self {
        Self(format!("refs/treegate/pipelines/{run}"))
    }

    /// A submodule's commit stays in the submodule, where `git submodule update` looks for it.
    pub(super) fn is_for_store(&self) -> bool {
        self.0.strip_prefix(Self::OWN).is_some_and(|rest| !rest.starts_with("commits/"))
    }

    pub fn detached_head() -> Self {
        Self("HEAD".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// How a message names the place that HEAD is at, if this is the ref that a commit would move.
    pub fn as_place(&self) -> String {
        if *self == Self::detached_head() {
            "a detached HEAD".to_owned()
        } else {
            format!("`{self}`")
        }
    }

    pub fn branch_name(&self) -> Option<&str> {
        self.0.strip_prefix("refs/heads/")
    }
}

/// A branch by its short name, any other ref in full.
impl fmt::Display for RefName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.branch_name().unwrap_or(&self.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub commit: CommitId,
    pub branch: Option<RefName>,
}

impl Head {
    /// The ref that a commit moves.
    pub fn moving_ref(&self) -> RefName {
        self.branch.clone().unwrap_or_else(RefName::detached_head)
    }
}

impl Repo {
    pub fn head(&self) -> Result<Head> {
        let branch = self.symbolic_head(&self.git_dir)?;
        let commit = self.find(branch.as_ref().unwrap_or(&RefName::detached_head()))?;
        let unborn = "the repository has no commit yet; make one first, for instance with \
                      `git add -A && git commit -m 'Initial commit'`";
        Ok(Head { commit: commit.ok_or_else(|| Error::refused(unborn))?, branch })
    }

    /// Whether HEAD, which was at `earlier`, is `now` on another line of work.
    pub fn has_left(&self, earlier: &Head, now: &Head) -> Result<bool> {
        Ok(match (&earlier.branch, &now.branch) {
            (None, None) => earlier != now && !self.is_ancestor(&earlier.commit, &now.commit)?,
            // A rebase detaches HEAD, and comes back to the branch.
            (Some(_), None) => self.operation_in_progress()?.is_none(),
            (earlier, now) => earlier != now,
        })
    }

    /// The branch that is checked out in the worktree whose git dir is given.
    pub fn symbolic_head(&self, git_dir: &std::path::Path) -> Result<Option<RefName>> {
        let text = if self.uses_reftable() {
            let git = self.git("symbolic-ref").env("GIT_DIR", git_dir);
            git.args(["-q", "HEAD"]).run().ok()
        } else {
            let head = fs::read(&git_dir.join("HEAD"))?;
            head.and_then(|head| head.strip_prefix(b"ref: ").map(<[u8]>::to_vec))
        };
        Ok(text.map(|name| RefName(name.trim_ascii().to_str_lossy().into_owned())))
    }

    pub fn find(&self, name: &RefName) -> Result<Option<CommitId>> {
        let revision = match self.store_of(name).map(|store| store.read_ref(name)) {
            Some(Some(commit)) => commit.to_string(),
            Some(None) => return Ok(None),
            None => name.0.clone(),
        };
        Ok(self.lookup(&format!("{revision}^{{commit}}"))?.map(CommitId))
    }

    /// The ref for a branch name that a user gave.
    pub fn branch(&self, name: &str) -> Result<RefName> {
        let full = format!("refs/heads/{name}");
        let plain = !name.starts_with('-') && !name.contains('\0') && !matches!(name, "HEAD" | "@");
        if plain && self.git("check-ref-format").arg(&full).ask()?.0 {
            return self.refuse_respelled(RefName(full));
        }
        Err(Error::usage(format!(
            "`{name}` is not a valid branch name; use one such as `feature/login`, without spaces or any of ~^:?*[\\"
        )))
    }

    /// Where case is ignored, git would move or delete the branch that has the other spelling.
    fn refuse_respelled(&self, branch: RefName) -> Result<RefName> {
        let all = if self.ignores_case() { self.refs("refs/heads")? } else { Vec::new() };
        let folded = |it: &RefName| crate::path::RepoPath::new(it.as_str()).folded();
        match all.iter().find(|it| folded(it) == folded(&branch)).filter(|_| !all.contains(&branch))
        {
            Some(other) => Err(Error::usage(format!(
                "your file system takes `{branch}` for the branch `{other}`; spell it so, or choose another name"
            ))),
            None => Ok(branch),
        }
    }

    /// Moves `name` durably, but only if it is still at `old`. `None` means that it must not exist.
    pub fn move_ref(
        &self,
        name: &RefName,
        old: Option<&CommitId>,
        new: &CommitId,
        reason: &str,
    ) -> Result<()> {
        if self.store_of(name).is_some() {
            // Only a landing moves such a ref, and that holds its target's lock.
            if self.find(name)?.as_ref() != old {
                return Err(Error::git("update-ref", format!("{name} has moved")));
            }
            return self.keep(name, new);
        }
        self.hand_out(new, old)?;
        self.sync_objects()?;
        fs::fault::point("update-ref", name.0.as_ref())?;
        let git = self.git("update-ref").without_store();
        let git = git.args(["--no-deref", "-m", reason, &name.0, new.as_str()]);
        git.arg(old.map_or("", CommitId::as_str)).run()?;
        fs::sync_all(&self.ref_files(name))
    }

    /// Puts a detached HEAD back on `branch`, which is at the same commit.
    pub fn attach_head(&self, branch: &RefName) -> Result<()> {
        self.git("symbolic-ref").args(["HEAD", branch.as_str()]).run().map(drop)
    }

    /// Removes the locks that a power cut left while `name` was being moved to `new`. The cut may
    /// have emptied them. A live git's lock is empty only for a moment, which tells the two apart.
    pub fn clear_ref_locks(&self, name: &RefName, new: &CommitId) -> Result<()> {
        if self.store_of(name).is_some() {
            return Ok(());
        }
        let locks = match self.uses_reftable() {
            true => {
                [&self.common_dir, &self.git_dir].map(|it| it.join("reftable/tables.list.lock"))
            }
            false => [self.ref_lock_file(name), self.git_dir.join("HEAD.lock")],
        };
        let stamps = || locks.each_ref().map(|lock| Stat::of(lock).map(|stat| stat.stamp));
        let before = stamps();
        if before.iter().any(Option::is_some) {
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        for ((lock, before), now) in locks.iter().zip(before).zip(stamps()) {
            let is_ours = |text: Vec<u8>| {
                self.uses_reftable() || [b"", new.as_str().as_bytes()].contains(&text.trim_ascii())
            };
            if before.is_some() && before == now && fs::read(lock)?.is_some_and(is_ours) {
                fs::remove_file(lock)?;
            }
        }
        Ok(())
    }

    pub(super) fn ref_lock_file(&self, name: &RefName) -> std::path::PathBuf {
        let mut file = self.ref_file(name).into_os_string();
        file.push(".lock");
        file.into()
    }

    pub(super) fn ref_file(&self, name: &RefName) -> std::path::PathBuf {
        match self.store_of(name) {
            Some(store) => store.dir.join(&name.0),
            None if name.0 == "HEAD" => self.git_dir.join(&name.0),
            None => self.common_dir.join(&name.0),
        }
    }

    /// For refs of the work store.
    pub fn delete_refs(&self, names: &[RefName]) -> Result<()> {
        Self::delete_with(self.git_in_store("update-ref"), names)
    }

    pub(super) fn delete_users_refs(&self, names: &[RefName]) -> Result<()> {
        Self::delete_with(self.git("update-ref"), names)
    }

    fn delete_with(git: Git, names: &[RefName]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let input: String = names.iter().map(|name| format!("delete {}\n", name.0)).collect();
        git.arg("--stdin").input(input.into()).run().map(drop)
    }

    /// The refs that match a `for-each-ref` pattern, wherever such refs are kept.
    pub fn refs(&self, pattern: &str) -> Result<Vec<RefName>> {
        let git = if pattern.starts_with(RefName::OWN) { Self::git_in_store } else { Self::git };
        Self::list_refs(git(self, "for-each-ref"), pattern)
    }

    pub(super) fn list_refs(git: Git, pattern: &str) -> Result<Vec<RefName>> {
        let output = git.args(["--format=%(refname)", pattern]).run()?;
        Ok(output.lines().map(|name| RefName(name.to_str_lossy().into_owned())).collect())
    }

    /// It changes when a tag comes, goes or moves.
    pub fn key_of_tags(&self) -> Result<String> {
        Ok(crate::ids::key_of(&self.git("for-each-ref").arg("refs/tags").run()?))
    }

    /// Makes `branch` track the remote-tracking ref `upstream`. The caller serialises this, since
    /// git does not wait for a lock on its configuration.
    pub fn track(&self, branch: &RefName, upstream: &RefName) -> Result<()> {
        let git = self.git("branch").arg(format!("--set-upstream-to={}", upstream.0));
        git.args(["--", &branch.to_string()]).run().map(drop)
    }

    /// Deletes `branch`, with its settings, only if it is still at `commit`.
    pub fn delete_branch(&self, branch: &RefName, commit: &CommitId) -> Result<()> {
        self.git("update-ref").args(["-d", &branch.0, commit.as_str()]).run()?;
        // Fails when the branch has no settings.
        let _ = self.git("config").args(["--remove-section", &format!("branch.{branch}")]).run();
        Ok(())
    }
}
