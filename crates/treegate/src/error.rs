//! The one error type. Messages say what happened; the program adds what to type next.

use std::io;
use std::path::{Path, PathBuf};

use crate::path::RepoPath;
use crate::report::{Failure, FailureCause, Outcome, Report};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error that a closure worker returns.
pub type WorkerError = Box<dyn std::error::Error + Send + Sync>;

macro_rules! errors {
    ($($(#[$attribute:meta])* $variant:ident = $kind:literal { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {
        /// Why a call failed. The error of a run carries its [`report`](Error::report).
        #[derive(Debug, thiserror::Error)]
        #[non_exhaustive]
        pub enum Error {$(
            $(#[$attribute])*
            #[non_exhaustive]
            $variant {
                $($(#[$doc])* $field: $type,)*
                #[doc(hidden)]
                report: Option<Box<Report>>,
            },
        )*}

        impl Error {
            /// A stable word for the kind of error, as JSON shows it.
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $kind,)* }
            }

            /// The report of the run that ended in this error.
            pub fn report(&self) -> Option<&Report> {
                match self { $(Self::$variant { report, .. })|* => report.as_deref() }
            }

            pub(crate) fn with_report(mut self, attached: Report) -> Self {
                match &mut self { $(Self::$variant { report, .. })|* => *report = Some(Box::new(attached)) }
                self
            }
        }
    };
}

errors! {
    /// A gate did not pass.
    #[error("gate `{gate}` {reason}")]
    GateFailed = "gate_failed" {
        /// The gate's name.
        gate: String,
        /// Both ends of its output.
        output: String,
        /// How it failed.
        reason: String,
        /// Whether the cause lies in the target, and not in the change.
        is_due_to_tip: bool,
    }
    /// The change does not fit its target as that is now.
    #[error("{reason}{}", listed(.paths))]
    Conflict = "conflict" {
        /// The paths in question.
        paths: Vec<PathBuf>,
        /// What is wrong with them.
        reason: String,
    }
    /// The change is of a kind that never lands. If it breaks several rules, the reason has a line
    /// for each, with its paths.
    #[error("{reason}{}", if .reason.contains('\n') { String::new() } else { listed(.paths) })]
    Rejected = "rejected" {
        /// The paths in question.
        paths: Vec<PathBuf>,
        /// The rule that they break.
        reason: String,
        /// Whether the user can lift such a rule for one run.
        can_be_allowed: bool,
    }
    /// The worker failed, could not start, or timed out.
    #[error("the worker failed: {source}")]
    WorkerFailed = "worker_failed" {
        /// The closure's own error, or how the command ended.
        source: WorkerError,
    }
    /// The configured `setup` command failed in a new worktree or a worker's slot.
    #[error("setup (`{}`) {reason}\n{}", .command.replace('\n', " "), .output.trim_end())]
    SetupFailed = "setup_failed" {
        /// The command.
        command: String,
        /// How it failed.
        reason: String,
        /// Both ends of its output.
        output: String,
    }
    /// One of the project's services did not start. That is no verdict on the change.
    #[error("service `{service}` did not start: {reason}{output}")]
    ServiceFailed = "service_failed" {
        /// Its name.
        service: String,
        /// What it did instead.
        reason: String,
        /// What its log says, after a line break.
        output: String,
    }
    /// An agent's service did not accept its login.
    #[error("agent `{agent}` is not logged in, or its key was refused; {cure}\n{message}")]
    AgentLogin = "agent_login" {
        /// The agent's name.
        agent: String,
        /// What would let it log in.
        cure: String,
        /// What it said.
        message: String,
    }
    /// An agent's service takes no more requests for now.
    #[error("agent `{agent}` {reason}\n{message}")]
    RateLimited = "rate_limited" {
        /// The agent's name.
        agent: String,
        /// Whether the limit is the account's or the service's, and what to do.
        reason: String,
        /// What it said.
        message: String,
        /// When another try is worth making, if the limit is one that resets.
        retry_at: Option<std::time::SystemTime>,
    }
    /// The task has cost all that it may.
    #[error("the task has cost ${spent:.4}, which uses up its budget of ${budget}")]
    OverBudget = "over_budget" {
        /// What it may cost, in US dollars.
        budget: f64,
        /// What it has cost.
        spent: f64,
    }
    /// The run was cancelled.
    #[error("interrupted")]
    Interrupted = "interrupted" {}
    /// A configuration or pipeline file is wrong.
    #[error("{message}")]
    Config = "config" {
        /// The file, the line and the likely mend.
        message: String,
    }
    /// The arguments are wrong.
    #[error("{message}")]
    Usage = "usage" {
        /// What is wrong.
        message: String,
    }
    /// The request cannot be met as things stand.
    #[error("{message}")]
    Refused = "refused" {
        /// Why, and what would change that.
        message: String,
    }
    /// The configuration runs something outside the sandbox, or loosens it, and is not approved.
    #[error("treegate.toml has settings that need your approval:\n\n{content}")]
    Untrusted = "untrusted" {
        /// The settings to approve.
        content: String,
    }
    /// No sandbox works here.
    #[error("no usable sandbox: {reason}")]
    NoSandbox = "no_sandbox" {
        /// What each backend lacks.
        reason: String,
    }
    /// The build cluster cannot be reached, refuses the login, or has no machine for a gate.
    #[error("the cluster at {endpoint} {message}")]
    RemoteUnavailable = "remote_unavailable" {
        /// Its address.
        endpoint: String,
        /// What went wrong.
        message: String,
    }
    /// The build cluster answers, and has not given a gate's verdict.
    #[error("the cluster at {endpoint} {message}")]
    Remote = "remote" {
        /// Its address.
        endpoint: String,
        /// What went wrong.
        message: String,
    }
    /// A worktree or slot could not be made, used or removed.
    #[error("{}: {message}", .path.display())]
    Worktree = "worktree" {
        /// Its folder.
        path: PathBuf,
        /// What went wrong.
        message: String,
    }
    /// The branch has a worktree already.
    #[error("branch `{branch}` already has a worktree at {}", .path.display())]
    WorktreeExists = "worktree_exists" {
        /// The branch.
        branch: String,
        /// Its worktree.
        path: PathBuf,
    }
    /// The file system has no file locks, without which runs cannot share a repository safely.
    #[error("cannot lock {}: {source}; keep the repository on a file system with file locks", .path.display())]
    LockUnsupported = "lock_unsupported" {
        /// The lock file.
        path: PathBuf,
        /// The system's answer.
        source: io::Error,
    }
    /// Stored data was written by a later treegate.
    #[error("{} has format {found}, which is newer than this treegate reads; upgrade treegate", .path.display())]
    NewerFormat = "newer_format" {
        /// The file.
        path: PathBuf,
        /// Its format version.
        found: u32,
    }
    /// The history could not be read or written.
    #[error("the history at {} failed: {message}", .path.display())]
    History = "history" {
        /// The database.
        path: PathBuf,
        /// What went wrong.
        message: String,
    }
    /// The server that has the pull requests has refused a call, or cannot be reached.
    #[error("{message}")]
    Forge = "forge" {
        /// What happened.
        message: String,
        /// True if the same call may work later.
        may_pass: bool,
    }
    /// Git failed.
    #[error("git {command} failed: {message}")]
    Git = "git" {
        /// Its subcommand.
        command: String,
        /// What it said.
        message: String,
    }
    /// A file operation failed.
    #[error("cannot {action} {}: {source}", .path.display())]
    Io = "io" {
        /// What was tried.
        action: &'static str,
        /// On which path.
        path: PathBuf,
        /// The system's answer.
        source: io::Error,
    }
}

impl Error {
    /// The outcome of a run that ends in this error.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::GateFailed { .. } => Outcome::GateFailed,
            Self::Conflict { .. } => Outcome::Conflict,
            Self::Rejected { .. } => Outcome::Rejected,
            Self::WorkerFailed { .. } => Outcome::WorkerFailed,
            Self::Interrupted { .. } => Outcome::Interrupted,
            _ => Outcome::Error,
        }
    }

    /// The report of the run that ended in it. An error that came before any run stays one.
    pub fn into_report(self) -> Result<Report> {
        self.report().cloned().ok_or(self)
    }

    pub(crate) fn failure(&self) -> Failure {
        let cause = match self {
            Self::Rejected { can_be_allowed: true, .. } => Some(FailureCause::Rules),
            Self::GateFailed { is_due_to_tip: true, .. } => Some(FailureCause::Tip),
            Self::Remote { .. } | Self::RemoteUnavailable { .. } => Some(FailureCause::Cluster),
            Self::OverBudget { .. } => Some(FailureCause::Budget),
            _ => None,
        };
        Failure { kind: self.kind().to_owned(), message: self.to_string(), cause }
    }

    /// Gives a conflict another reason, and leaves any other error as it is.
    pub(crate) fn because(mut self, new: String) -> Self {
        if let Self::Conflict { reason, .. } = &mut self {
            *reason = new;
        }
        self
    }

    pub(crate) fn conflict<'a>(
        reason: impl Into<String>,
        paths: impl IntoIterator<Item = &'a RepoPath>,
    ) -> Self {
        let paths = paths.into_iter().map(RepoPath::to_path_buf).collect();
        Self::Conflict { paths, reason: reason.into(), report: None }
    }

    pub(crate) fn rejected<'a>(
        reason: impl Into<String>,
        paths: impl IntoIterator<Item = &'a RepoPath>,
    ) -> Self {
        let paths = paths.into_iter().map(RepoPath::to_path_buf).collect();
        Self::Rejected { paths, reason: reason.into(), can_be_allowed: false, report: None }
    }

    pub(crate) fn worker_failed(source: impl Into<WorkerError>) -> Self {
        Self::WorkerFailed { source: source.into(), report: None }
    }

    pub(crate) fn forge(message: String, may_pass: bool) -> Self {
        Self::Forge { message, may_pass, report: None }
    }

    /// Whether a forge is only out of reach for now.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Forge { may_pass: true, .. })
    }

    pub(crate) fn interrupted() -> Self {
        Self::Interrupted { report: None }
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::Config { message: message.into(), report: None }
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::Usage { message: message.into(), report: None }
    }

    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), report: None }
    }

    pub(crate) fn worktree(path: &Path, message: impl Into<String>) -> Self {
        Self::Worktree { path: path.to_owned(), message: message.into(), report: None }
    }

    pub(crate) fn git(command: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Git { command: command.into(), message: message.into(), report: None }
    }

    pub(crate) fn check_format(path: &Path, found: u32, supported: u32) -> Result<()> {
        if found > supported {
            return Err(Self::NewerFormat { path: path.to_owned(), found, report: None });
        }
        Ok(())
    }
}

/// Names the action and the path in a system error.
pub(crate) trait Context<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        let path = || path.as_ref().to_owned();
        self.map_err(|error| Error::Io {
            action,
            path: path(),
            source: explained(error.into()),
            report: None,
        })
    }
}

/// Adds the limit to a system error that is about one.
pub(crate) fn explained(error: io::Error) -> io::Error {
    let limit = || rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    match error.raw_os_error().filter(|code| *code == libc::EMFILE).and_then(|_| limit()) {
        Some(limit) => io::Error::other(format!(
            "{error}; the limit is {limit} open files, and `ulimit -n` raises it"
        )),
        None => error,
    }
}

/// `: a, b, c and 7 more`, or nothing for no paths.
pub(crate) fn listed(paths: &[PathBuf]) -> String {
    const SHOWN: usize = 10;
    let names: Vec<_> = paths.iter().take(SHOWN).map(|path| path.to_string_lossy()).collect();
    match paths.len() {
        0 => String::new(),
        1..=SHOWN => format!(": {}", names.join(", ")),
        count => format!(": {} and {} more", names.join(", "), count - SHOWN),
    }
}
