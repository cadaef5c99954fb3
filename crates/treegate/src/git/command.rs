//! One builder makes every git command.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use super::output::parse_id;
use super::programs::{CHECKOUT, Overrides};
use super::{LARGE_FILE, Repo};
use crate::error::{Error, Result, explained};
use crate::ids::ObjectId;
use crate::path::RepoPath;
use crate::process;

/// Settings that would change an answer, or start something that nobody asked for.
const OVERRIDES: &[&str] = &[
    "core.hooksPath=/dev/null",
    // These are the hooks that treegate's commands would set off; see `programs`.
    "hook.post-index-change.enabled=false",
    "hook.reference-transaction.enabled=false",
    "gc.auto=0",
    "maintenance.auto=false",
    // Nothing gets its name before its bytes are on the disk; see `durable`.
    "core.fsync=loose-object,reference",
    "core.fsyncMethod=fsync",
    // A monitor would be started for each slot, and is believed without a check.
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    // The strictest notion of "unchanged".
    "core.ignoreStat=false",
    "core.trustCtime=true",
    "core.checkStat=default",
    // An index of treegate's is one whole file with every path in it.
    "core.splitIndex=false",
    "index.sparse=false",
    "index.version=2",
    "core.sparseCheckout=false",
    // Mixed line endings must not stop work from being saved.
    "core.safecrlf=false",
    // Git would otherwise keep all of a large pack mapped as it streams a file from it.
    "core.packedGitWindowSize=16m",
    "core.packedGitLimit=64m",
    "checkout.workers=0",
    // The trivial merge in `merge.rs` does not follow folders, and both must agree.
    "merge.directoryRenames=false",
    "submodule.recurse=false",
    "log.showSignature=false",
    "color.ui=false",
];

/// Variables that would change what a path, a diff or a checked-out file means.
const CLEARED: &[&str] = &[
    "GIT_ATTR_SOURCE",
    "GIT_DIFF_OPTS",
    "GIT_EXTERNAL_DIFF",
    "GIT_FLUSH",
    "GIT_GLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_INDEX_VERSION",
    "GIT_LFS_SKIP_SMUDGE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_TEST_FSYNC",
];

const OBJECTS: &str = "GIT_OBJECT_DIRECTORY";
pub(super) const NO_LAZY_FETCH: &str = "GIT_NO_LAZY_FETCH";

#[must_use]
pub(super) struct Git {
    /// It has git's own options so far. The subcommand and its arguments are added when it starts.
    command: Command,
    subcommand: String,
    args: Vec<OsString>,
    /// How many settings have been given through variables.
    settings: usize,
    input: Vec<u8>,
}

impl Repo {
    pub(super) fn git(&self, subcommand: &str) -> Git {
        self.git_without_hooks(subcommand).set_all(self.settings().without_hooks())
    }

    /// For a command that sets off no hook, and so need not wait for the settings to be read.
    pub(super) fn git_without_hooks(&self, subcommand: &str) -> Git {
        self.build(process::helper("git"), subcommand)
    }

    /// For a command that may ask for a passphrase at the terminal.
    pub(super) fn git_in_foreground(&self, subcommand: &str) -> Git {
        self.build(process::foreground("git"), subcommand).set_all(self.settings().without_hooks())
    }

    /// For a command that reads or writes the files in `work_tree`, through the user's filters.
    pub(super) fn git_on_files(&self, subcommand: &str, work_tree: &Path) -> Git {
        if work_tree == self.work_tree {
            return self.git(subcommand);
        }
        let git = self.git(subcommand).work_tree(work_tree).env(CHECKOUT, &self.work_tree);
        git.set_all(self.settings().filters_in_checkout(subcommand)).env(NO_LAZY_FETCH, "1")
    }

    fn build(&self, mut command: Command, subcommand: &str) -> Git {
        for setting in OVERRIDES {
            command.args(["-c", setting]);
        }
        command.arg("-c").arg(format!("core.bigFileThreshold={LARGE_FILE}"));
        for name in CLEARED {
            command.env_remove(name);
        }
        command.env("GIT_DIR", &self.git_dir);
        if let Some(store) = &self.store {
            command.env(OBJECTS, store.objects());
        }
        // A step could `git replace` an object between its gates and its landing.
        command.env("GIT_NO_REPLACE_OBJECTS", "1");
        command.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0");
        let subcommand = subcommand.to_owned();
        let args = Vec::new();
        let input = Vec::new();
        Git { command, subcommand, args, settings: 0, input }.work_tree(&self.work_tree)
    }
}

impl Git {
    /// Overrides a setting. Unlike `-c`, this allows any character in the key.
    pub fn set(mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.settings += 1;
        let variable = format!("TREEGATE_GIT_SETTING_{}", self.settings);
        let option = [b"--config-env=", key.as_ref(), b"=", variable.as_bytes()].concat();
        self.command.arg(OsStr::from_bytes(&option));
        self.env(&variable, OsStr::from_bytes(value.as_ref()))
    }

    pub fn set_all(self, overrides: Overrides) -> Self {
        overrides.into_iter().fold(self, |git, (key, value)| git.set(key, value))
    }

    /// Lets it fetch what a partial clone lacks. It must run in a folder with none of a step's files.
    pub fn fetching(mut self) -> Self {
        self.command.env_remove(NO_LAZY_FETCH);
        self
    }

    /// Has it see and write only the objects of the user's repository, as the user's own git does.
    pub fn without_store(mut self) -> Self {
        self.command.env_remove(OBJECTS);
        self
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn work_tree(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self.env("GIT_WORK_TREE", folder)
    }

    pub fn input(mut self, bytes: Vec<u8>) -> Self {
        self.input = bytes;
        self
    }

    /// Gives the paths on standard input, each ended by a NUL.
    pub fn paths<'a>(self, paths: impl IntoIterator<Item = &'a RepoPath>) -> Self {
        self.input(
            paths
                .into_iter()
                .flat_map(|path| path.as_bytes().iter().chain(b"\0"))
                .copied()
                .collect(),
        )
    }

    /// Its standard output. Any status but 0 is an error.
    pub fn run(self) -> Result<Vec<u8>> {
        Ok(self.run_allowing(&[])?.stdout)
    }

    /// For the commands that answer "no" with status 1.
    pub fn ask(self) -> Result<(bool, Vec<u8>)> {
        self.run_allowing(&[1]).map(|output| (output.status.success(), output.stdout))
    }

    /// The object id that it prints.
    pub fn id(self) -> Result<ObjectId> {
        let name = self.subcommand.clone();
        parse_id(&name, self.run()?.trim_ascii())
    }

    /// For a command that may take long. `tick` is called a few times a second, and can stop it.
    pub fn run_ticking(mut self, tick: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let started = Instant::now();
        let child = self.start()?;
        let group = rustix::process::Pid::from_child(&child);
        std::thread::scope(|scope| {
            let (send, receive) = std::sync::mpsc::channel();
            scope.spawn(move || send.send(self.finish(child, started, &[])));
            loop {
                match receive.recv_timeout(Duration::from_millis(100)) {
                    Ok(result) => return result.map(drop),
                    Err(_) => tick().inspect_err(|_| {
                        _ = rustix::process::kill_process_group(
                            group,
                            rustix::process::Signal::TERM,
                        )
                    })?,
                }
            }
        })
    }

    pub fn spawn(mut self) -> Result<Child> {
        tracing::debug!("{} (kept running)", self.text());
        let command = self
            .command
            .arg(&self.subcommand)
            .args(&self.args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        command.spawn().map_err(super::not_started)
    }

    /// Runs it with its output going straight into `next`. Any status but 0 of either is an error.
    pub fn pipe_to(mut self, mut next: Self) -> Result<()> {
        let started = Instant::now();
        let mut first = self.start()?;
        let output = first.stdout.take().map_or(Stdio::null(), Stdio::from);
        next.command.arg(&next.subcommand).args(&next.args);
        let second =
            next.command.stdin(output).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        // If the second fails early, the first must find the pipe closed.
        next.command.stdin(Stdio::null());
        let sent = self.finish(first, started, &[]);
        next.finish(second.map_err(super::not_started)?, started, &[]).and(sent).map(drop)
    }

    pub fn stderr(mut self, to: impl Into<Stdio>) -> Self {
        self.command.stderr(to);
        self
    }

    pub fn run_allowing(mut self, statuses: &[i32]) -> Result<Output> {
        let started = Instant::now();
        let child = self.start()?;
        self.finish(child, started, statuses)
    }

    fn text(&self) -> String {
        format!("git {} {}", self.subcommand, self.args.join(" ".as_ref()).display())
    }

    fn start(&mut self) -> Result<Child> {
        self.command.arg(&self.subcommand).args(&self.args);
        let command =
            self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().map_err(|error| Error::git(&self.subcommand, explained(error).to_string()))
    }

    fn finish(&self, mut child: Child, started: Instant, statuses: &[i32]) -> Result<Output> {
        let failed = |message: String| Error::git(&self.subcommand, message);
        let stdin = child.stdin.take();
        let input = &self.input;
        let output = std::thread::scope(|scope| {
            // A failed write shows in git's status.
            let feed = move || stdin.map(|mut stdin| stdin.write_all(input));
            // Up to a page fits any pipe; more may need git's output to be read meanwhile.
            if input.len() <= 4096 {
                drop(feed())
            } else {
                drop(scope.spawn(feed))
            }
            child.wait_with_output()
        });
        let output = output.map_err(|error| failed(error.to_string()))?;
        tracing::debug!("{} ({:.1?})", self.text(), started.elapsed());
        match output.status.code() {
            Some(code) if code == 0 || statuses.contains(&code) => Ok(output),
            _ if output.stderr.is_empty() => Err(failed(output.status.to_string())),
            _ => Err(failed(crate::truncate_output(output.stderr.to_str_lossy().trim(), 1000))),
        }
    }
}
