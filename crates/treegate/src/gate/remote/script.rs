//! The shell script of one action: `driver.sh`, and the lines that say what it is to run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use bstr::ByteSlice;

use crate::config::{Gate, Program};
use crate::gate::artifacts;
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::remote::Repair;

/// The time that an action gets beyond that of its commands, for each try of one.
const SLACK: Duration = Duration::from_secs(60);
/// No time limit that goes to a cluster is longer than this.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A gate, or `setup`, as it runs in an action.
pub(super) struct Command {
    pub gate: Gate,
    pub is_setup: bool,
    /// What is really run for it.
    pub program: Program,
    /// The JUnit files that it may write.
    pub junit: Vec<artifacts::Pattern>,
    pub variables: Vec<(String, OsString)>,
    /// The positions of the earlier commands after whose failure it is skipped.
    pub blockers: Vec<usize>,
    /// If git is there: the tree that is to be in its index, and the commit that is to be its HEAD.
    pub git: Option<(TreeId, CommitId)>,
    /// True if what it changes of the candidate is put back, because a later command runs even so.
    pub is_undone: bool,
}

pub(super) struct Script<'a> {
    pub commands: &'a [Command],
    /// The repairs that each copy of the candidate needs, by the name of its folder. The commands
    /// run in the last.
    pub repairs: &'a [(&'a str, &'a [Repair])],
    /// The submodules that have a repository, outermost first. It is `None` if git has none at all.
    pub submodules: Option<&'a [RepoPath]>,
    /// Folders that hold nothing of the candidate's, and are not searched for changes.
    pub untracked: &'a [RepoPath],
}

impl Script<'_> {
    /// Its one argument is to be the action's key.
    pub fn text(&self) -> Vec<u8> {
        let mut lines = vec![include_bytes!("driver.sh").to_vec(), b"begin \"$1\"".into()];
        for (folder, repairs) in self.repairs {
            lines.push(format!("repair cd \"$root/{folder}\"").into());
            lines.extend(repairs.iter().map(|repair| match repair {
                Repair::Rename { from, to } => line("repair mv --", [from, to].map(relative)),
                Repair::Link { path, target } => {
                    line("repair ln -s --", [target.as_bytes().into(), relative(path)])
                }
            }));
        }
        lines.extend(self.submodules.is_none().then(|| b"listen_for_git".into()));
        lines.extend(
            self.submodules.into_iter().flatten().map(|it| line("open_submodule", [relative(it)])),
        );
        let prune = |path| [line("-path", [relative(path)]), b" -prune -o ".into()].concat();
        let prunes: Vec<_> = self.untracked.iter().flat_map(prune).collect();
        lines.push(line("freeze", [prunes]));
        lines.extend(self.commands.iter().enumerate().flat_map(|(number, it)| it.lines(number)));
        lines.push(b"finish\n".into());
        lines.join(&b'\n')
    }

    /// The cluster's own limit. The script stops each command before that, and says so.
    pub fn timeout(&self) -> Duration {
        let longest = |it: &Command| (it.timeout() + SLACK).saturating_mul(it.tries());
        self.commands.iter().map(longest).fold(Duration::ZERO, Duration::saturating_add).min(A_YEAR)
    }
}

impl Command {
    /// `timeout` would take 0 for no limit.
    pub fn timeout(&self) -> Duration {
        self.gate.timeout.clamp(Duration::from_millis(1), A_YEAR)
    }

    pub fn tries(&self) -> u32 {
        self.gate.retries.saturating_add(1)
    }

    fn lines(&self, number: usize) -> Vec<Vec<u8>> {
        let mut lines = vec![format!("before_{number}() {{ :").into_bytes()];
        lines.extend(
            self.git.iter().map(|(tree, head)| format!("show_in_git {head} {tree}").into()),
        );
        let patterns = artifacts::patterns(&self.gate);
        let patterns: Vec<_> = patterns.iter().chain(&self.junit).collect();
        lines.extend((!patterns.is_empty()).then(|| b"mark \"$own/began\"".into()));
        lines.push(format!("}}\nafter_{number}() {{ :").into());
        // For `find`, a star matches slashes too. Treegate drops what that lets through.
        let keep = |it: &artifacts::Pattern| {
            line(
                "keep",
                [relative(&it.start), format!("./{}", it.glob.as_str().replace("**/", "*")).into()],
            )
        };
        lines.extend(patterns.into_iter().map(keep).chain([b"keep_results\n}".into()]));

        let blockers: Vec<_> = self.blockers.iter().map(ToString::to_string).collect();
        let seconds = self.timeout().as_secs_f64().to_string();
        let settings = [number.to_string(), blockers.join(" "), self.tries().to_string(), seconds];
        let variables = self
            .variables
            .iter()
            .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        // `env` would take a program with `=` in its name for one more variable, and succeed.
        let shell = ["/bin/sh", "-c", "exec \"$0\" \"$@\""].map(OsString::from);
        let argv = shell.into_iter().chain(self.program.argv()).map(OsString::into_encoded_bytes);
        let words = settings.into_iter().map(String::into_bytes);
        let words = words.chain([self.gate.dir.as_os_str().as_bytes().into(), b"--".into()]);
        lines.push(line("run", words.chain(variables).chain(argv)));
        lines.extend(self.is_undone.then(|| b"put_back".into()));
        lines
    }
}

/// `start`, and after it each of the `words` in quotes.
fn line(start: &str, words: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let quoted = |word: Vec<u8>| [&b" '"[..], &word.replace("'", r"'\''"), b"'"].concat();
    start.bytes().chain(words.into_iter().flat_map(quoted)).collect()
}

/// As `find .` prints it. No program takes that for an option.
pub(super) fn relative(path: &RepoPath) -> Vec<u8> {
    if path.is_root() { b".".into() } else { [b"./", path.as_bytes()].concat() }
}
