//! A step, as its caller describes it.

use std::time::Duration;

use super::options::{Options, OwnGate};
use crate::cancel::CancelToken;
use crate::config::{Backend, Gate};
use crate::ids::{RunId, StepId};
use crate::report::Land;

/// A step's name, gates and options. What it leaves unsaid comes from `treegate.toml`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    pub(crate) options: Options,
    pub(crate) output: WorkerOutput,
    pub(crate) keep_output: bool,
    pub(crate) cancel: CancelToken,
}

/// Where a command worker's input and output are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkerOutput {
    /// This process's own, terminal included, so interactive agents work.
    #[default]
    Inherit,
    /// The same, with standard output sent to standard error.
    Stderr,
    /// No input; output goes to a file among the run's logs.
    Log,
}

impl Step {
    /// A step with no gates of its own. The name is made safe: see [`StepId::new`].
    pub fn new(name: impl AsRef<str>) -> Self {
        Self {
            options: Options { name: StepId::new(name.as_ref()), ..Options::default() },
            output: WorkerOutput::default(),
            keep_output: false,
            cancel: CancelToken::new(),
        }
    }

    /// Its safe name.
    pub fn id(&self) -> &StepId {
        &self.options.name
    }

    /// Adds a gate after the configured ones.
    pub fn gate(mut self, gate: Gate) -> Self {
        self.options.gates.push(OwnGate::Known(gate.into()));
        self
    }

    /// Runs only the configured gates that are named so, and those that they need.
    pub fn only(mut self, gate: impl Into<String>) -> Self {
        self.options.only.push(gate.into());
        self
    }

    /// Runs no gate at all. This is recorded, and the vetting still applies.
    pub fn no_gates(mut self, no_gates: bool) -> Self {
        self.options.no_gates = no_gates;
        self
    }

    /// Lets the change land even if it passes only with its own edits to the tests, or loses tests. This is recorded.
    pub fn no_guard(mut self, no_guard: bool) -> Self {
        self.options.no_guard = no_guard;
        self
    }

    /// Makes a commit without running the repository's commit hooks. This is recorded.
    pub fn no_verify(mut self, no_verify: bool) -> Self {
        self.options.no_verify = no_verify;
        self
    }

    /// Whether the gates go on after one has failed. Those that need it are still skipped.
    pub fn keep_going(mut self, keep_going: bool) -> Self {
        self.options.keep_going = keep_going;
        self
    }

    /// Rejects a change to any path that none of the patterns given so matches. They are in
    /// gitignore syntax, and loosen nothing that the configuration protects.
    pub fn allow(mut self, pattern: impl Into<String>) -> Self {
        self.options.scope.allow.0.push(pattern.into());
        self
    }

    /// Rejects a change to the paths that this pattern matches, beside the configured ones.
    pub fn protect(mut self, pattern: impl Into<String>) -> Self {
        self.options.scope.protect.0.push(pattern.into());
        self
    }

    /// Lets `apply` and `merge` land a change to protected paths, `treegate.toml` included. This is
    /// recorded. It is refused for a step that has a worker, and in a process that a worker started.
    pub fn allow_protected(mut self, allow_protected: bool) -> Self {
        self.options.allow_protected = allow_protected;
        self
    }

    /// Where the change goes.
    pub fn land(mut self, land: Land) -> Self {
        self.options.land = Some(land);
        self
    }

    /// For [`Land::Pr`]: the remote's branch that the pull request is for. By default it is the remote's own default.
    pub fn base(mut self, branch: impl Into<String>) -> Self {
        self.options.base = Some(branch.into());
        self
    }

    /// For [`Land::Pr`]: whether the pull request is opened as a draft.
    pub fn draft(mut self, draft: bool) -> Self {
        self.options.draft = draft;
        self
    }

    /// Lands on this branch, which is made if it is missing. By default a task's branch is `treegate/NAME`.
    pub fn branch(mut self, branch: impl Into<String>) -> Self {
        self.options.branch = Some(branch.into());
        self
    }

    /// The commit's message. By default it is the worker's own messages, else the step's name.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.options.message = Some(message.into());
        self
    }

    /// Starts the worker from this revision. Only what the worker changes lands.
    pub fn from(mut self, revision: impl Into<String>) -> Self {
        self.options.from = Some(revision.into());
        self
    }

    /// Starts the worker only once this run, or one that continues or applies it, has landed. The step
    /// waits while that is running or in the inbox, and fails if it is dropped.
    pub fn after(mut self, run: RunId) -> Self {
        self.options.after.push(run);
        self
    }

    /// Stops an agent once the task has cost so many US dollars, with its retries and its earlier runs.
    /// It is refused for an agent that reports no cost.
    pub fn budget(mut self, dollars: f64) -> Self {
        self.options.budget = Some(dollars);
        self
    }

    /// Bounds one attempt of the worker. A closure cannot be stopped: it has failed if it returns
    /// late, and [`StepContext::is_cancelled`](crate::StepContext::is_cancelled) tells it when.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// How many more times the worker may run on its own work, after a failed gate, a rejection or a
    /// conflict. Each time it starts on the latest tip, and finds any conflicts as markers. It does not run
    /// again when the user's own files are in the way, or when a gate fails only for their uncommitted edits.
    pub fn retries(mut self, retries: u32) -> Self {
        self.options.retries = Some(retries);
        self
    }

    /// Whether a worker that changes nothing has failed.
    pub fn require_changes(mut self, require_changes: bool) -> Self {
        self.options.require_changes = require_changes;
        self
    }

    /// What confines the gates.
    pub fn sandbox(mut self, backend: Backend) -> Self {
        self.options.sandbox = Some(backend);
        self
    }

    /// Whether remote gates run on this machine instead. They never do so unasked.
    pub fn local(mut self, local: bool) -> Self {
        self.options.local = local;
        self
    }

    /// Whether a command worker and `setup` run inside the fence, where there is one. They do by default.
    pub fn fence(mut self, fence: bool) -> Self {
        self.options.no_fence = !fence;
        self
    }

    /// Whether a command worker is confined: it then reads only the project and its tools, writes only
    /// in its slot, and reaches only the hosts that it is given. Where that cannot be enforced, as for a closure, the run fails.
    pub fn confine(mut self, confine: bool) -> Self {
        self.options.confine = Some(confine);
        self
    }

    /// Lets a confined worker, and `setup` on its files, reach a host such as `docs.rs` or `*.example.com`.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.options.hosts.push(host.into());
        self
    }

    /// Says that a coding agent makes the change, though treegate does not start it. It is then guarded, and a
    /// change to a file that starts by itself, such as `.envrc` or a CI workflow, is held for review.
    pub fn by_agent(mut self, by_agent: bool) -> Self {
        self.options.by_agent = by_agent;
        self
    }

    /// Sets a variable for a command worker.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.env.push((name.into(), value.into()));
        self
    }

    /// Where a command worker's output goes.
    pub fn output(self, output: WorkerOutput) -> Self {
        Self { output, ..self }
    }

    /// Whether output that goes to this process's streams is kept with the run too. At a terminal
    /// the worker then gets a pseudo-terminal and all the keys, so only one step at a time should ask.
    pub fn keep_output(self, keep_output: bool) -> Self {
        Self { keep_output, ..self }
    }

    /// A token that stops the run.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }
}
