//! The front door.

mod builder;
mod doctor;
mod follow_up;
mod history;
mod live;
mod named;
mod status;
mod tasks;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use builder::WorkspaceBuilder;
pub use doctor::{Diagnosis, Finding, Health};
pub use history::{Change, Filter};
pub use live::Started;
pub use status::{Revision, RunStatus, Status};
pub use tasks::{TaskState, TaskStatus};

use crate::agent::Agent;
use crate::config;
use crate::error::{Context, Error, Result, WorkerError};
use crate::group::{self, BestOf, BestOfReport, Pipeline, PipelineReport, PlannedStep};
use crate::project;
use crate::report::{Land, Report};
use crate::request::{Kind, Prompt, Step, Talk, Words, Worker};
use crate::run::{self, NewRun, StepContext};
use crate::runtime::Runtime;

/// A checkout, and the way to run steps against it. Clones share their git processes, and any
/// number of threads and processes may work on one repository at once.
#[derive(Clone)]
pub struct Workspace {
    runtime: Arc<Runtime>,
}

impl Workspace {
    /// Opens the checkout that holds `path`, and first recovers from any earlier crash.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder(path).open()
    }

    /// As [`open`](Self::open), with options.
    pub fn builder(path: impl AsRef<Path>) -> WorkspaceBuilder {
        WorkspaceBuilder::new(path.as_ref())
    }

    /// The root of the checkout.
    pub fn root(&self) -> &Path {
        &self.runtime.site.repo.work_tree
    }

    /// The folder in the git dir that has treegate's state, for all of the repository's worktrees.
    /// What the library keeps there is no part of its interface.
    pub fn state_dir(&self) -> &Path {
        &self.runtime.site.state
    }

    /// The names of the coding agents that are defined and installed.
    pub fn agents(&self) -> Result<Vec<String>> {
        Agent::available(&self.runtime.config()?)
    }

    /// Runs `worker` in a worktree of its own, gates what it changed, and lands that. The worker's
    /// value comes back in the report. It is called again for each retry, and is never confined.
    pub fn execute_step(
        &self,
        step: &Step,
        mut worker: impl FnMut(&StepContext) -> Result<serde_json::Value, WorkerError>,
    ) -> Result<Report> {
        run::execute_closure(
            &self.runtime,
            NewRun::new(Kind::Work(Worker::Closure), step),
            &mut worker,
        )
    }

    /// As [`execute_step`](Self::execute_step), with a program and its arguments as the worker.
    pub fn execute_command(
        &self,
        step: &Step,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Report> {
        run::execute(
            &self.runtime,
            NewRun::new(Kind::Work(Worker::Command(Words::new(command)?)), step),
        )
    }

    /// As [`execute_step`](Self::execute_step), with a coding agent as the worker. Unless the step
    /// says otherwise, the agent is confined where that works, and has two retries.
    ///
    /// ```no_run
    /// # use treegate::{Prompt, Step, Workspace};
    /// let prompt = Prompt::new("fix the flaky parser test").agent("claude");
    /// let report = Workspace::open(".")?.execute_prompt(&Step::new("fix-parser"), &prompt)?;
    /// println!("{:?}", report.agent.and_then(|agent| agent.summary));
    /// # Ok::<(), treegate::Error>(())
    /// ```
    pub fn execute_prompt(&self, step: &Step, prompt: &Prompt) -> Result<Report> {
        run::execute(
            &self.runtime,
            NewRun::new(Kind::Work(Worker::Agent(prompt.after(None)?)), step),
        )
    }

    /// As [`execute_prompt`](Self::execute_prompt), with the user in the agent's own terminal interface. The work
    /// is gated when they leave that. No time-out and no budget bounds them.
    pub fn execute_talk(&self, step: &Step, talk: &Talk) -> Result<Report> {
        let new = NewRun::new(Kind::Work(Worker::Agent(talk.after(None)?)), step);
        run::execute(&self.runtime, new.at_terminal(talk))
    }

    /// Makes several attempts at a prompt at once, each a run of its own, and lands at most one.
    /// An attempt's failure is in the report, not an error.
    pub fn best_of(&self, step: &Step, prompt: &Prompt, options: &BestOf) -> Result<BestOfReport> {
        group::run_best_of(&self.runtime, step, prompt, options)
    }

    /// For a program that runs inside a worker, with `path` in its slot: has the worker's run gate the
    /// work so far. The verdict is in the report. Anywhere else it returns `None`.
    pub fn check_from_worker(path: impl AsRef<Path>) -> Result<Option<Report>> {
        run::ask_for_check(path.as_ref())
    }

    /// A worktree with the checkout's files, to work in for as long as the context lives.
    pub fn isolate(&self, name: impl AsRef<str>) -> Result<StepContext> {
        let land = Some(self.runtime.config()?.land).filter(|land| !land.is_on_branch());
        self.begin(&Step::new(name).land(land.unwrap_or(Land::Files)))
    }

    /// As [`isolate`](Self::isolate), with the gates and options for [`StepContext::submit`].
    pub fn begin(&self, step: &Step) -> Result<StepContext> {
        StepContext::open(&self.runtime, NewRun::new(Kind::Work(Worker::Caller), step))
    }

    /// Runs the gates on the checkout's files as they are.
    pub fn check(&self, step: &Step) -> Result<Report> {
        run::check(&self.runtime, NewRun::new(Kind::Check { is_cold: false }, step))
    }

    /// As [`check`](Self::check), with no warm state: a fresh checkout, a fresh `setup` and no cache.
    /// If a gate has given another verdict on the same files before, the report has a warning that
    /// says so, and the warm state is dropped.
    pub fn check_cold(&self, step: &Step) -> Result<Report> {
        run::check(&self.runtime, NewRun::new(Kind::Check { is_cold: true }, step))
    }

    /// Runs a pipeline to its end. A step's failure is in the report, not an error.
    pub fn run_pipeline(&self, pipeline: &Pipeline) -> Result<PipelineReport> {
        group::run_pipeline(&self.runtime, pipeline)
    }

    /// Checks a pipeline against the configuration, and lists the runs that it would make.
    pub fn plan_pipeline(&self, pipeline: &Pipeline) -> Result<Vec<PlannedStep>> {
        group::plan_pipeline(&self.runtime, pipeline)
    }

    /// Checks out `workers` worker slots and one gate slot now, so that nobody waits for them later.
    pub fn warm(&self, workers: usize, step: &Step) -> Result<Report> {
        run::warm(&self.runtime, NewRun::new(Kind::Warm, step), workers)
    }

    /// The settings in `treegate.toml` that still need the user's approval, if any.
    pub fn untrusted(&self) -> Result<Option<String>> {
        Ok(self.runtime.missing_approval(&self.runtime.config()?)?.map(|approval| approval.content))
    }

    /// Records that the user approves `content`, as [`untrusted`](Self::untrusted) showed it.
    /// Fails if the file says something else by now.
    pub fn trust(&self, content: &str) -> Result<()> {
        match config::Approval::needed(&self.runtime.config()?, &self.runtime.site.repo.common_dir)?
        {
            Some(approval) if approval.content == content => approval.give(),
            _ => Err(Error::refused(
                "treegate.toml has changed since it was shown; look at it again",
            )),
        }
    }

    /// Writes a first `treegate.toml` for the kinds of project found in the checkout, and approves
    /// it. Returns its path and those kinds.
    pub fn init(&self) -> Result<(PathBuf, Vec<String>)> {
        let path = self.root().join(config::FILE);
        let proposal = project::propose(&self.runtime.site.repo);
        let text = proposal.text();
        match std::fs::File::create_new(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                return Err(Error::refused(format!(
                    "{} exists already; edit it, or remove it first",
                    path.display()
                )));
            }
            file => file.and_then(|mut file| file.write_all(text.as_bytes())).at("write", &path)?,
        }
        config::Approval::needed(&self.runtime.config()?, &self.runtime.site.repo.common_dir)?
            .map(|it| it.give())
            .transpose()?;
        Ok((path, proposal.kinds))
    }

    /// The tables that [`init`](Self::init) would write, and that the checkout's `treegate.toml` lacks. Nothing is written.
    pub fn additions(&self) -> Result<String> {
        Ok(project::propose(&self.runtime.site.repo).additions_to(&self.runtime.config()?))
    }

    /// What could keep the project's usual gates from passing here, such as a missing tool or a
    /// submodule that is not initialised. Each sentence says what to do.
    pub fn advice(&self) -> Vec<String> {
        project::propose(&self.runtime.site.repo).advice
    }
}

impl std::fmt::Debug for Workspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workspace").field("root", &self.root()).finish_non_exhaustive()
    }
}
