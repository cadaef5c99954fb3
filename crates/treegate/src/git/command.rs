//! One builder makes every git command.

use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use super::Repo;
use crate::error::{Error, Result};
use crate::ids::ObjectId;
use crate::path::RepoPath;
use crate::process;

/// Settings that would change an answer, or start something that nobody asked for.
const OVERRIDES: &[&str] = &[
    "core.hooksPath=/dev/null",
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
    // Large files are streamed, not loaded.
    "core.bigFileThreshold=32m",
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

#[must_use]
pub(super) struct Git {
    command: Command,
    /// The subcommand, then its arguments.
    words: Vec<String>,
    input: Vec<u8>,
}

impl Repo {
    pub(super) fn git(&self, subcommand: &str) -> Git {
        self.build(process::helper("git"), subcommand, &[])
    }

    /// For a command that may ask for a passphrase at the terminal.
    pub(super) fn git_in_foreground(&self, subcommand: &str) -> Git {
        self.build(process::foreground("git"), subcommand, &[])
    }

    /// For a command that reads or writes the files in `work_tree`, through the user's filters.
    pub(super) fn git_on_files(&self, subcommand: &str, work_tree: &Path) -> Git {
        self.git_on_files_with(subcommand, work_tree, None)
    }

    /// As [`git_on_files`](Self::git_on_files), with one more `setting`.
    pub(super) fn git_on_files_with(
        &self,
        subcommand: &str,
        work_tree: &Path,
        setting: Option<&str>,
    ) -> Git {
        let mut overrides = self.settings().overrides.clone();
        overrides.extend(setting.map(str::to_owned));
        self.build(process::helper("git"), subcommand, &overrides).work_tree(work_tree)
    }

    fn build(&self, mut command: Command, subcommand: &str, overrides: &[String]) -> Git {
        for setting in OVERRIDES.iter().copied().chain(overrides.iter().map(String::as_str)) {
            command.args(["-c", setting]);
        }
        for name in CLEARED {
            command.env_remove(name);
        }
        command.arg(subcommand).env("GIT_DIR", &self.git_dir);
        // A step could `git replace` an object between its gates and its landing.
        command.env("GIT_NO_REPLACE_OBJECTS", "1");
        command.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0");
        Git { command, words: vec![subcommand.to_owned()], input: Vec::new() }
            .work_tree(&self.work_tree)
    }
}

impl Git {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.words.push(arg.as_ref().to_string_lossy().into_owned());
        self.command.arg(arg);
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
        let name = self.words[0].clone();
        parse_id(&name, self.run()?.trim_ascii())
    }

    /// For a command that may take long. `tick` is called a few times a second, and can stop it.
    pub fn run_ticking(mut self, tick: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let (started, child) = (Instant::now(), self.start()?);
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
        tracing::debug!("git {} (kept running)", self.words.join(" "));
        let command = self.command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.spawn().map_err(super::not_started)
    }

    pub fn stderr(mut self, to: impl Into<Stdio>) -> Self {
        self.command.stderr(to);
        self
    }

    fn run_allowing(mut self, statuses: &[i32]) -> Result<Output> {
        let (started, child) = (Instant::now(), self.start()?);
        self.finish(child, started, statuses)
    }

    fn start(&mut self) -> Result<Child> {
        let command =
            self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().map_err(|error| Error::git(&self.words[0], error.to_string()))
    }

    fn finish(&self, mut child: Child, started: Instant, statuses: &[i32]) -> Result<Output> {
        let failed = |message: String| Error::git(&self.words[0], message);
        let (stdin, input) = (child.stdin.take(), &self.input);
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
        tracing::debug!("git {} ({:.1?})", self.words.join(" "), started.elapsed());
        match output.status.code() {
            Some(code) if code == 0 || statuses.contains(&code) => Ok(output),
            _ if output.stderr.is_empty() => Err(failed(output.status.to_string())),
            _ => Err(failed(crate::truncate_output(output.stderr.to_str_lossy().trim(), 1000))),
        }
    }
}

/// The NUL-ended fields of `-z` output.
pub(super) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split_inclusive(|&byte| byte == 0)
        .map(|field| field.strip_suffix(b"\0").unwrap_or(field))
}

pub(super) fn parse_id(command: &str, hex: &[u8]) -> Result<ObjectId> {
    ObjectId::parse(hex).ok_or_else(|| unexpected(command, hex))
}

pub(super) fn unexpected(command: &str, output: &[u8]) -> Error {
    Error::git(command, format!("unexpected output {:?}", output.as_bstr()))
}
