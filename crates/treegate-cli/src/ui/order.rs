//! Whatever is asked of a run. Each is one command of treegate. One that changes a run has a process that outlives the screen.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::SystemTime;

use treegate::{Outcome, Report, RunId};

use super::drafts::DraftFile;
use super::feed::Feed;
use super::notice::Notice;
use super::task::Task;
use crate::detach::call_apart;
use crate::render::{self, DIM, GOOD};

#[derive(Clone, PartialEq)]
pub enum Order {
    New(Task),
    Continue(RunId),
    /// It gets the terminal.
    Exec(RunId),
    Stop(RunId),
    /// With no paths, it is all of the work.
    Apply(RunId, Vec<PathBuf>),
    Commit(Vec<RunId>),
    Drop(Vec<RunId>),
    Undo(RunId),
}

pub struct Reply {
    pub notice: Notice,
    /// The run that was made.
    pub run: Option<RunId>,
}

/// An order that is being carried out.
pub struct Pending {
    pub order: Order,
    /// What the user typed for it.
    pub drafts: Vec<DraftFile>,
    pub sent: SystemTime,
    pub reply: Feed<Option<Reply>>,
}

impl Order {
    pub fn runs(&self) -> &[RunId] {
        match self {
            Self::New(_) => &[],
            Self::Continue(run)
            | Self::Exec(run)
            | Self::Stop(run)
            | Self::Apply(run, _)
            | Self::Undo(run) => std::slice::from_ref(run),
            Self::Commit(runs) | Self::Drop(runs) => runs,
        }
    }

    /// What to say while it is carried out.
    pub fn progress(&self) -> String {
        let verb = match self {
            Self::New(_) => return "Starting a run…".into(),
            Self::Continue(_) => "Continuing",
            Self::Exec(_) => "Trying",
            Self::Stop(_) => "Stopping",
            Self::Apply(..) => "Applying",
            Self::Commit(_) => "Committing",
            Self::Drop(_) => "Dropping",
            Self::Undo(_) => "Undoing",
        };
        match self.runs() {
            [run] => format!("{verb} {run}…"),
            runs => format!("{verb} {} runs…", runs.len()),
        }
    }

    pub fn send(
        self,
        dir: &Path,
        text: String,
        drafts: Vec<DraftFile>,
        sent: SystemTime,
    ) -> Pending {
        let order = self.clone();
        let dir = dir.to_owned();
        let reply = Feed::start(move |reply, _| {
            let output = call_apart(&dir, order.words(&text), &text);
            let failed = |error| Reply {
                notice: Notice::error(&format!("cannot start treegate: {error}")),
                run: None,
            };
            let heard = output.map_or_else(failed, |output| order.reply(&output));
            reply.update(|it| *it = Some(heard));
        });
        Pending { order: self, drafts, sent, reply }
    }

    pub fn words(&self, text: &str) -> Vec<OsString> {
        let is_blank = text.trim().is_empty();
        let own = String::from;
        let (command, options) = match self {
            Self::New(task) => ("do", [task.options(), vec![own("--detach"), own("-")]].concat()),
            Self::Continue(_) if is_blank => ("continue", vec![own("--detach")]),
            Self::Continue(_) => ("continue", vec![own("--detach"), own("-")]),
            Self::Exec(_) => ("exec", ["--", "sh", "-c", text].map(own).into()),
            Self::Stop(_) => ("stop", vec![]),
            Self::Apply(..) => ("apply", vec![own("--")]),
            Self::Commit(_) if is_blank => ("commit", vec![]),
            Self::Commit(_) => ("commit", vec![format!("--message={text}")]),
            Self::Drop(_) => ("drop", vec![]),
            Self::Undo(_) => ("undo", vec![]),
        };
        let words =
            [command.into()].into_iter().chain(self.runs().iter().map(|it| it.as_str().into()));
        let paths = if let Self::Apply(_, paths) = self { paths.as_slice() } else { &[] };
        words
            .chain(options.into_iter().map(Into::into))
            .chain(paths.iter().map(Into::into))
            .collect()
    }

    fn reply(&self, output: &Output) -> Reply {
        let json: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let said = String::from_utf8_lossy(&output.stderr);
        let report = serde_json::from_value::<Report>(json.clone()).ok();
        let reports = serde_json::from_value::<Vec<Report>>(json.clone()).unwrap_or_default();
        let is_error = !output.status.success();
        let text = match (self, &report) {
            (Self::Continue(live), Some(Report { run, step, .. })) if !is_error && run == live => {
                format!("{GOOD}sent{GOOD:#} to the agent {DIM}({step}, run {run}){DIM:#}\n")
            }
            (Self::New(_) | Self::Continue(_), Some(Report { run, step, .. })) if !is_error => {
                format!("{GOOD}started{GOOD:#} {DIM}({step}, run {run}){DIM:#}\n")
            }
            (_, Some(report)) if report.outcome == Outcome::Error => {
                Notice::error(&report.error.iter().map(|it| &*it.message).collect::<String>()).text
            }
            (_, Some(report)) if is_error => {
                let verdict = render::verdict(report, false);
                let next =
                    "Its summary says why. On that run, c has a worker go on, and ! opens a shell.";
                format!(
                    "{}\nNothing landed, and the work is kept. {next}\n",
                    verdict.lines().next().unwrap_or_default()
                )
            }
            (Self::Undo(_), Some(Report { outcome: Outcome::Landed, changes, run, .. })) => {
                format!(
                    "{GOOD}undone{GOOD:#}: {} {DIM}(as run {run}){DIM:#}\n",
                    render::count(changes.len(), "file")
                )
            }
            (_, Some(report)) => render::verdict(report, false),
            (Self::Commit(_), _) if !is_error => {
                reports.iter().filter_map(render::committed).collect()
            }
            (Self::Drop(runs), _) if !is_error => render::dropped(runs.len()),
            _ => {
                let lost = format!(
                    "treegate ended with {}; `treegate log` tells what became of the work\n{said}",
                    output.status
                );
                Notice::error(json["error"]["message"].as_str().unwrap_or(&lost)).text
            }
        };
        let warnings = said.lines().filter_map(|line| line.strip_prefix("warning: "));
        let warnings: String = warnings.map(|it| render::warning(it) + "\n").collect();
        Reply { notice: Notice { text: warnings + &text, is_error }, run: report.map(|it| it.run) }
    }
}
