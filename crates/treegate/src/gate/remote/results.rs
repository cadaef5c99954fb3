//! Reading what `driver.sh` has left. Results that are not whole are the cluster's fault.

use std::path::PathBuf;
use std::time::Duration;

use bstr::ByteSlice;

use super::altered::Seen;
use super::inputs::Shipment;
use super::script::Command;
use crate::error::{Context, Result};
use crate::path::RepoPath;
use crate::process::Exit;
use crate::remote::{Digest, Finished, Session};

/// The most that is read of one of the script's own files.
const MAX_BYTES: u64 = 256 << 20;

/// The statuses with which `timeout` ends a command whose time is up.
const STOPPED: [i32; 2] = [124, 137];

pub(super) struct Results {
    /// For each command, its tries in order. A command that was skipped has none.
    pub tries: Vec<Vec<Try>>,
    /// Where the candidate was on the cluster's machine.
    pub place: RepoPath,
}

pub(super) struct Try {
    pub exit: Exit,
    pub duration: Duration,
    /// The files of the candidate that were no longer as they had been.
    pub altered: Vec<RepoPath>,
    /// A copy of its output, which lasts as long as the session.
    pub output: PathBuf,
    /// The files that it has written in the project, and that were to be kept.
    pub artifacts: Vec<(RepoPath, Digest)>,
    /// Those that its test runners were asked for.
    pub results: Vec<Digest>,
}

impl Results {
    pub fn read(finished: &Finished, inputs: &Shipment, session: &Session<'_>) -> Result<Self> {
        let unfinished = || {
            let said = finished.complaint.lines().rfind(|it| !it.trim().is_empty());
            let said = said.map(|line| format!(": {}", line.chars().take(300).collect::<String>()));
            session.error(&format!(
                "did not see the gate through; the script on its machine ended with status {}{}",
                finished.exit_code,
                said.unwrap_or_default()
            ))
        };
        let wrong = || session.error("sent results that do not belong to this gate");
        let digest =
            |name: &str| finished.files.get(&RepoPath::new(name)).copied().ok_or_else(unfinished);
        let small = |name: &str| {
            Some(digest(name)?).filter(|it| it.size <= MAX_BYTES).ok_or_else(unfinished)
        };
        let read = |path: &PathBuf| std::fs::read(path).at("read", path);

        let copies = session.download([small("results")?, small("place")?])?;
        let text = read(&copies[0])?;
        let place = RepoPath::new(read(&copies[1])?);
        let mut lines = text.lines();
        if lines.next() != Some(inputs.key.as_bytes()) {
            return Err(wrong());
        }
        let mut tries: Vec<Vec<Try>> = inputs.commands.iter().map(|_| Vec::new()).collect();
        for line in lines {
            let (number, exit, duration) = parse(line, &inputs.commands).ok_or_else(wrong)?;
            let name = |end: &str| format!("{number}-{}.{end}", tries[number].len() + 1);
            let names = small(&name("names")).unwrap_or(Digest::of(b""));
            let wanted =
                [small(&name("seen"))?, small(&name("sums"))?, names, digest(&name("log"))?];
            let copies = session.download(wanted)?;
            let seen = read(&copies[0])?;
            let sums = read(&copies[1])?;
            let seen = Seen::parse(&seen, &sums).ok_or_else(|| {
                session.error("has a machine whose `find`, `xargs` or `sha256sum` does not work as GNU's and BusyBox's do")
            })?;
            let artifact = |path: &[u8]| {
                let digest =
                    digest(&format!("{}/{}", name("kept"), Digest::of(path).hex())).ok()?;
                Some((RepoPath::new(path.strip_prefix(b"./")?), digest))
            };
            let artifacts = read(&copies[2])?.split_str("\0").filter_map(artifact).collect();
            let altered = seen.altered(&inputs.candidate, &session.tracked)?;
            let start = name("results-");
            let files = finished.files.iter();
            let asked = files.filter(|(path, _)| path.as_bytes().starts_with(start.as_bytes()));
            let results = asked.map(|(_, digest)| *digest).collect();
            tries[number].push(Try {
                exit,
                duration,
                altered,
                output: copies[3].clone(),
                artifacts,
                results,
            });
        }
        let has_all_passed =
            tries.iter().all(|it| matches!(it[..], [Try { exit: Exit::Code(0), .. }]));
        if has_all_passed != (finished.exit_code == 0) {
            return Err(wrong());
        }
        Ok(Self { tries, place })
    }

    /// Whether the script has given up, because a command started git and there was no repository.
    pub fn have_missed_git(finished: &Finished) -> bool {
        finished.files.contains_key(&RepoPath::new("missed-git"))
    }

    /// Whether each command passed at its first try, and only `setup` changed files, which were put back.
    pub fn are_clean(&self, inputs: &Shipment) -> bool {
        self.tries.iter().zip(&inputs.commands).all(|(tries, command)| {
            tries.iter().all(|it| it.exit == Exit::Code(0) && command.held_against(it).is_empty())
        })
    }
}

impl Command {
    /// The changed files that fail `attempt`. `setup` may write to a lock file, as it may on this machine.
    pub(super) fn held_against<'a>(&self, attempt: &'a Try) -> &'a [RepoPath] {
        if self.is_setup { &[] } else { &attempt.altered }
    }
}

/// A line has the command's position, its status, and the times when it began and ended.
fn parse(line: &[u8], commands: &[Command]) -> Option<(usize, Exit, Duration)> {
    let words: Vec<_> = line.to_str().ok()?.split(' ').collect();
    let [number, status, began, ended] = words[..] else { return None };
    let (number, status): (usize, i32) = (number.parse().ok()?, status.parse().ok()?);
    // BusyBox's `date` may know only whole seconds.
    let seconds = |time: &str| time.parse::<f64>().or(time.split('.').next()?.parse()).ok();
    let duration =
        Duration::try_from_secs_f64(seconds(ended)? - seconds(began)?).unwrap_or_default();
    let is_late = duration.as_secs() >= commands.get(number)?.timeout().as_secs();
    let exit =
        if is_late && STOPPED.contains(&status) { Exit::TimedOut } else { Exit::Code(status) };
    Some((number, exit, duration))
}
