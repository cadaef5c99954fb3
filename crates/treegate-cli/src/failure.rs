//! The one place that turns errors into words, hints and exit codes.

use std::process::ExitCode;

use treegate::{Error, Outcome};

use crate::render::{self, BAD, clean, quote};

pub type Done = Result<ExitCode, Failure>;

/// An error that has no run to report.
pub enum Failure {
    Library(Error),
    Usage(String),
    Refused(String),
    Io(std::io::Error),
    /// Standard output cannot be written to.
    Output(std::io::Error),
}

pub fn exit_code(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Landed | Outcome::Held | Outcome::Unchanged => 0,
        Outcome::WorkerFailed => 3,
        Outcome::GateFailed => 4,
        Outcome::Conflict => 5,
        Outcome::Rejected => 6,
        Outcome::Interrupted => 130,
        _ => 1,
    }
}

impl Failure {
    pub fn report(&self, json: bool) -> ExitCode {
        // Whoever was reading has seen enough, as `head` does. Nothing else has gone wrong, since
        // a command that has an outcome of its own never ends in this failure.
        if matches!(self, Self::Output(error) if error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let (kind, message, outcome) = self.describe();
        let can_print = json && !matches!(self, Self::Output(_));
        if !can_print || render::print(&format!("{:#}\n", self.document())).is_err() {
            render::say(&format!("{BAD}error:{BAD:#} {}\n", clean(&message)));
        }
        if matches!(kind, "usage" | "config") { 2 } else { exit_code(outcome) }.into()
    }

    /// As JSON: the run's report, if there was a run.
    pub fn document(&self) -> serde_json::Value {
        let (kind, message, outcome) = self.describe();
        match self {
            Self::Library(error) if error.report().is_some() => serde_json::json!(error.report()),
            _ => {
                serde_json::json!({"outcome": outcome, "error": {"kind": kind, "message": message}})
            }
        }
    }

    pub fn message(&self) -> String {
        self.describe().1
    }

    fn describe(&self) -> (&'static str, String, Outcome) {
        let (kind, message, outcome) = match self {
            Self::Library(error) => (error.kind(), error.to_string(), error.outcome()),
            Self::Usage(message) => (
                "usage",
                message.trim_start_matches("error: ").trim_end().to_owned(),
                Outcome::Error,
            ),
            Self::Refused(message) => ("refused", message.clone(), Outcome::Error),
            Self::Io(error) => ("io", error.to_string(), Outcome::Error),
            Self::Output(error) => {
                ("io", format!("cannot write to standard output: {error}"), Outcome::Error)
            }
        };
        (kind, self.hint().map_or(message.clone(), |hint| format!("{message}\n\n{hint}")), outcome)
    }

    fn hint(&self) -> Option<String> {
        let Self::Library(error) = self else { return None };
        Some(match error {
            Error::Untrusted { .. } => "Nothing ran. To approve them: treegate trust (in CI, set TREEGATE_TRUST=1)".into(),
            Error::NoSandbox { .. } if cfg!(target_os = "macos") => "Nothing ran. Use the container backend, or run the \
                 gates unconfined with `--sandbox none`. `treegate doctor` shows what works here."
                .into(),
            Error::NoSandbox { .. } => "Nothing ran. Install bubblewrap (`apt install bubblewrap`), use Linux 6.2 or later \
                 for Landlock, or run the gates unconfined with `--sandbox none`. `treegate doctor` shows what works here."
                .into(),
            Error::WorktreeExists { branch, .. } => {
                format!("To use it: treegate new {0} --reuse\nTo start over: treegate new {0} --recreate", quote(branch))
            }
            _ => return None,
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::Io(error.into())
    }
}
