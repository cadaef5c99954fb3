//! Fetching and pushing. These are the only commands that run as the user's own git does: in the
//! checkout, with all of the user's settings, credentials and hooks.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::{RefName, Repo};
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::fs::Lock;
use crate::ids::CommitId;
use crate::process;
use crate::truncate::truncate_output;

/// A `pre-push` hook may run all of the tests.
const LIMIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RemoteBranch {
    pub remote: String,
    pub branch: String,
}

/// The branches that a remote has.
pub(crate) struct RemoteHeads {
    pub default: Option<String>,
    pub branches: BTreeSet<String>,
}

pub(crate) enum Push {
    /// With what the remote has said.
    Done(String),
    /// Somebody else has pushed first. The remote-tracking ref now has their commits.
    Overtaken,
}

impl RemoteBranch {
    pub fn tracking_ref(&self) -> RefName {
        RefName(format!("refs/remotes/{self}"))
    }

    pub fn local_ref(&self) -> RefName {
        RefName(format!("refs/heads/{}", self.branch))
    }

    /// Another branch of the same remote.
    pub fn sibling(&self, branch: &str) -> Self {
        Self { remote: self.remote.clone(), branch: branch.to_owned() }
    }
}

impl fmt::Display for RemoteBranch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.remote, self.branch)
    }
}

impl Repo {
    /// The remote for pull requests: `origin`, or else the only one.
    pub fn remote(&self) -> Result<String> {
        let output = self.git("remote").run()?;
        let all: Vec<_> = output.lines().map(|it| it.to_str_lossy().into_owned()).collect();
        match &all[..] {
            [] => Err(Error::refused(
                "a pull request needs a remote; add one with `git remote add origin URL`",
            )),
            [only] => Ok(only.clone()),
            _ => all.into_iter().find(|it| it == "origin").ok_or_else(|| {
                Error::refused(
                    "there are several remotes; give the one for pull requests the name `origin`, with `git remote rename`",
                )
            }),
        }
    }

    /// Its address as it is written in the settings, and as `insteadOf` rewrites that.
    pub fn remote_urls(&self, remote: &str) -> Result<Vec<String>> {
        let written = self.git("config").args(["--get", &format!("remote.{remote}.url")]).ask()?.1;
        let rewritten = self.git("remote").args(["get-url", "--", remote]).run()?;
        let mut urls =
            Vec::from([written, rewritten].map(|it| it.trim().to_str_lossy().into_owned()));
        urls.dedup();
        Ok(urls)
    }

    pub fn remote_heads(&self, remote: &str, cancel: &CancelToken) -> Result<RemoteHeads> {
        let words = ["ls-remote", "--symref", "--", remote, "HEAD", "refs/heads/*"];
        let output = self.talk(&words, cancel)?;
        require_success("ls-remote", &output)?;
        let text = output.stdout.to_str_lossy();
        let default = |line: &str| {
            Some(line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD")?.to_owned())
        };
        let branch = |line: &str| Some(line.split_once("\trefs/heads/")?.1.to_owned());
        Ok(RemoteHeads {
            default: text.lines().find_map(default),
            branches: text.lines().filter_map(branch).collect(),
        })
    }

    /// Makes the remote-tracking refs of these branches match the remote, which has these `heads`.
    pub fn fetch(
        &self,
        wanted: &[&RemoteBranch],
        heads: &RemoteHeads,
        cancel: &CancelToken,
    ) -> Result<()> {
        // Two fetches of one ref would fail on its lock.
        let lock = self.common_dir.join("treegate/locks/fetch");
        let _lock = Lock::acquire_unless(&lock, &mut || cancel.check())?;
        let (present, gone): (Vec<&RemoteBranch>, Vec<_>) =
            wanted.iter().partition(|it| heads.branches.contains(&it.branch));
        for name in gone.iter().map(|it| it.tracking_ref()) {
            if self.find(&name)?.is_some() {
                self.delete_users_refs(&[name])?;
            }
        }
        let Some(first) = present.first() else { return Ok(()) };
        let spec = |it: &&RemoteBranch| format!("+{}:{}", it.local_ref().0, it.tracking_ref().0);
        let specs: Vec<_> = present.iter().map(spec).collect();
        let mut words = vec!["fetch", "--quiet", "--no-tags", "--no-prune", "--no-auto-gc"];
        words.extend(["--no-write-fetch-head", "--no-recurse-submodules", "--", &first.remote]);
        words.extend(specs.iter().map(String::as_str));
        require_success("fetch", &self.talk(&words, cancel)?)
    }

    /// Moves a branch of the remote to `new`, but only if it is still at `old`. `None` means that it must not exist.
    pub fn push(
        &self,
        to: &RemoteBranch,
        old: Option<&CommitId>,
        new: &CommitId,
        cancel: &CancelToken,
    ) -> Result<Push> {
        self.hand_out(new, old)?;
        self.sync_objects()?;
        let name = to.local_ref().0;
        let lease = format!("--force-with-lease={name}:{}", old.map_or("", CommitId::as_str));
        // The user's settings could otherwise send tags and submodules' commits along.
        let mut words = vec!["push", "--no-follow-tags", "--recurse-submodules=check", &lease];
        let spec = format!("{new}:{name}");
        words.extend(["--", &to.remote, &spec]);
        let output = self.talk(&words, cancel)?;
        if output.status.success() {
            let said = output.stderr.to_str_lossy();
            let lines = said.lines().filter_map(|it| it.strip_prefix("remote:")).map(str::trim);
            let lines: Vec<_> = lines.filter(|it| !it.is_empty()).collect();
            return Ok(Push::Done(truncate_output(&lines.join("\n"), 2000)));
        }
        cancel.check()?;
        let heads = self.remote_heads(&to.remote, cancel);
        let now = heads.and_then(|it| self.fetch(&[to], &it, cancel));
        match now.and_then(|()| self.find(&to.tracking_ref())) {
            // Only the answer was lost.
            Ok(Some(now)) if now == *new => Ok(Push::Done(String::new())),
            Ok(now) if now.as_ref() != old => Ok(Push::Overtaken),
            _ => require_success("push", &output).map(|()| Push::Overtaken),
        }
    }

    /// The name and the password or token that git has for `url`. Nothing is asked at the terminal.
    pub fn credentials(&self, url: &str) -> Option<[String; 2]> {
        let mut git = self.as_user(process::helper("git"));
        git.args(["credential", "fill"]).env("GIT_TERMINAL_PROMPT", "0");
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = git.spawn().ok()?;
        // A failed write shows in git's answer.
        let _ = child.stdin.take()?.write_all(format!("url={url}\n\n").as_bytes());
        let answer = String::from_utf8(child.wait_with_output().ok()?.stdout).ok()?;
        let field = |name| answer.lines().find_map(|it| it.strip_prefix(name)).map(str::to_owned);
        Some([field("username=")?, field("password=")?])
    }

    /// Brings this worktree's branch and files forward to `commit`. It overwrites nothing.
    pub fn fast_forward(&self, commit: &CommitId) -> Result<()> {
        let git = self.git("merge").without_store();
        let git = git.args(["--ff-only", "--no-overwrite-ignore", "--no-autostash", "--quiet"]);
        git.arg(commit.as_str()).run().map(drop)
    }

    /// It shares the terminal, where git may ask for a password.
    fn talk(&self, words: &[&str], cancel: &CancelToken) -> Result<Output> {
        let mut git = self.as_user(process::foreground("git"));
        git.args(words);
        process::answer(git, b"", LIMIT, cancel)
    }

    fn as_user(&self, mut git: Command) -> Command {
        // A step could `git replace` an object between its gates and its push.
        git.current_dir(&self.work_tree).env("GIT_NO_REPLACE_OBJECTS", "1");
        git
    }
}

fn require_success(subcommand: &str, output: &Output) -> Result<()> {
    if output.status.success() {
        return Ok(());
    }
    // A hook prints on both streams.
    let said = [&output.stdout[..], &output.stderr].concat();
    Err(Error::git(subcommand, truncate_output(said.to_str_lossy().trim(), 4000)))
}
