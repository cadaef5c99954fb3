//! The command line: the global options, and those that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser};
use treegate::{Backend, Gate, Land, Report, Step, WorkerOutput, Workspace};

use crate::commands::Command;
use crate::detach;
use crate::failure::Done;
use crate::session::Session;

/// Run a command in its own git worktree, check the result with sandboxed gates, and only then put
/// it in your checkout, whole or not at all.
#[derive(Parser)]
#[command(name = "treegate", bin_name = "treegate", version, max_term_width = 100)]
pub struct Cli {
    /// Act as if started in DIR
    #[arg(short = 'C', value_name = "DIR", global = true, help_heading = "Global options")]
    pub dir: Option<PathBuf>,
    /// Print one JSON document on standard output, and nothing else there
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// Show each stage and each git command with its time
    #[arg(short, long, global = true, help_heading = "Global options")]
    pub verbose: bool,
    /// Append every event to FILE as a line of JSON
    #[arg(long, value_name = "FILE", global = true, help_heading = "Global options")]
    pub events: Option<PathBuf>,
    #[arg(long = detach::SECOND_PROCESS, hide = true)]
    pub is_detached: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Default, PartialEq)]
pub struct GateOptions {
    /// Add a shell command to the configured gates
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    gate: Vec<String>,
    /// Of the configured gates, run only this one and those that it needs
    #[arg(long, value_name = "GATE")]
    only: Vec<String>,
    /// After a gate has failed, run all the others that do not need it
    #[arg(long)]
    keep_going: bool,
    /// Let a confined worker, and `setup` on its files, reach this host too
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    #[command(flatten)]
    confinement: SandboxOptions,
}

#[derive(Args, Default, PartialEq)]
pub struct SandboxOptions {
    /// What confines the gates
    #[arg(long, value_name = "BACKEND", value_parser = backend())]
    pub sandbox: Option<Backend>,
    /// Run the remote gates on this machine instead of the cluster
    #[arg(long)]
    pub local: bool,
    /// Let the worker, and `setup` on your own files, write anywhere, the checkout included
    #[arg(long)]
    pub no_fence: bool,
}

#[derive(Args)]
pub struct CommitOptions {
    /// Run no gate; this is recorded, and the vetting still applies
    #[arg(long, conflicts_with_all = ["gate", "only"])]
    no_gates: bool,
    #[command(flatten)]
    guard: GuardOptions,
    #[command(flatten)]
    hooks: HookOptions,
    /// The message of the commit
    #[arg(short, long, allow_hyphen_values = true)]
    message: Option<String>,
}

#[derive(Args)]
pub struct GuardOptions {
    /// Do not hold a change that passes only with its own edits to the tests, or loses tests; this is recorded
    #[arg(long)]
    pub no_guard: bool,
}

#[derive(Args)]
pub struct HookOptions {
    /// Make the commit without running the repository's commit hooks
    #[arg(long)]
    pub no_verify: bool,
}

#[derive(Args)]
pub struct LandOptions {
    /// Where the change goes
    #[arg(long, value_name = "MODE", value_parser = word::<Land>(&["files", "commit", "branch", "pr", "none"]))]
    land: Option<Land>,
    /// The branch for `--land branch` or `--land pr`, made if it is missing [default: treegate/STEP]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    #[command(flatten)]
    pull_request: PullRequestOptions,
}

#[derive(Args)]
pub struct PullRequestOptions {
    /// The remote's branch that the pull request is for [default: the remote's own default]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Open the pull request as a draft
    #[arg(long)]
    draft: bool,
}

#[derive(Args)]
pub struct ReviewOptions {
    /// Let the change touch protected paths, such as treegate.toml; this is recorded, and today's gates judge it
    #[arg(long)]
    pub allow_protected: bool,
}

#[derive(Args)]
pub struct WorkerOptions {
    /// Reject a change to any path but these, in gitignore syntax
    #[arg(long, value_name = "GLOB")]
    allow: Vec<String>,
    /// Reject a change to these paths too, in gitignore syntax
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// Stop an attempt of the worker after this long, such as 10m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Run the worker again, up to N times, after a failed gate, a rejection or a conflict [default: 2 for an agent, else 0]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Fail if the worker changes nothing
    #[arg(long)]
    require_changes: bool,
    /// Let the worker read only the project and its tools, write only in its slot, and reach only allowed hosts [default for an agent]
    #[arg(long, conflicts_with = "no_fence")]
    confine: bool,
    /// Do not confine the worker; an agent then keeps its own safeguards
    #[arg(long, conflicts_with = "confine")]
    no_confine: bool,
    /// Print the run's id and return; the run goes on without the terminal
    #[arg(long)]
    pub detach: bool,
}

impl WorkerOptions {
    pub fn apply(&self, step: Step) -> Step {
        let step =
            self.protect.iter().fold(self.allow.iter().fold(step, Step::allow), Step::protect);
        let step = self.retries.into_iter().fold(step, Step::retries);
        let step = self.timeout.into_iter().fold(step, Step::timeout);
        if self.confine || self.no_confine { step.confine(self.confine) } else { step }
            .require_changes(self.require_changes)
    }

    /// Makes `call` with these options added to `step`, here or in a process of its own.
    pub fn run(
        self,
        session: &Session,
        workspace: Workspace,
        step: Step,
        call: impl FnOnce(&Workspace, &Step) -> treegate::Result<Report> + Send + 'static,
    ) -> Done {
        let step = self.apply(step);
        match self.detach {
            true => {
                detach::detach(session, workspace, |it| call(it, &step.output(WorkerOutput::Log)))
            }
            false => session.conclude(call(&workspace, &session.in_foreground(step))),
        }
    }
}

impl GateOptions {
    pub fn apply(&self, step: Step) -> Step {
        let step = self.gate.iter().fold(step, |step, line| step.gate(Gate::shell(line, line)));
        let step = self.only.iter().fold(step, Step::only).fence(!self.confinement.no_fence);
        let step = self.allow_host.iter().fold(step, Step::allow_host);
        let step = step.keep_going(self.keep_going).local(self.confinement.local);
        self.confinement.sandbox.into_iter().fold(step, Step::sandbox)
    }
}

impl CommitOptions {
    pub fn apply(&self, step: Step) -> Step {
        let step = step
            .no_gates(self.no_gates)
            .no_guard(self.guard.no_guard)
            .no_verify(self.hooks.no_verify);
        self.message.iter().fold(step, Step::message)
    }
}

impl LandOptions {
    pub fn apply(&self, step: Step) -> Step {
        let step = self.pull_request.apply(step);
        self.branch.iter().fold(self.land.into_iter().fold(step, Step::land), Step::branch)
    }
}

impl PullRequestOptions {
    pub fn apply(&self, step: Step) -> Step {
        self.base.iter().fold(step.draft(self.draft), Step::base)
    }
}

pub fn backend() -> impl TypedValueParser<Value = Backend> {
    word(&["auto", "bubblewrap", "landlock", "seatbelt", "container", "none"])
}

/// One of the words that the library's type has in TOML.
pub fn word<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: serde::de::DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| serde_json::from_value(word.into()))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "give a number with its unit, such as 90s, 10m or 30d".to_owned())
}
