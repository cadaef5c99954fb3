//! `treegate run`

use std::ffi::OsString;
use std::path::Path;

use clap_complete::ArgValueCandidates;
use treegate::{Step, Workspace};

use crate::args::{CommitOptions, GateOptions, LandOptions, WorkerOptions};
use crate::failure::{Done, Failure};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    step: StepOptions,
    /// The worker: a program and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct StepOptions {
    /// The step's name in the history [default: the program's name, or the prompt's first words]
    #[arg(long, value_name = "STEP", allow_hyphen_values = true)]
    name: Option<String>,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    commit: CommitOptions,
    #[command(flatten)]
    land: LandOptions,
    /// Start from this revision; `HEAD` leaves out uncommitted edits
    #[arg(long, value_name = "REV")]
    from: Option<String>,
    /// Start from the tip once this task has landed; it waits while that runs or is in the inbox, and fails if that is dropped
    #[arg(long, value_name = "RUN", conflicts_with = "from", add = ArgValueCandidates::new(super::completions::runs))]
    after: Vec<String>,
    #[command(flatten)]
    pub worker: WorkerOptions,
}

impl StepOptions {
    /// The step with all but the worker's options.
    pub fn step(
        &self,
        session: &Session,
        workspace: &Workspace,
        usual_name: &str,
    ) -> Result<Step, Failure> {
        let mut step = session.step(self.name.as_deref().unwrap_or(usual_name))?;
        for run in &self.after {
            let first = workspace.task(run)?.into_iter().take(1).map(|it| it.run);
            step = first.fold(step, Step::after);
        }
        Ok(self
            .from
            .iter()
            .fold(self.land.apply(self.commit.apply(self.gates.apply(step))), Step::from))
    }
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    let program = args.command.first().and_then(|program| Path::new(program).file_name());
    let step =
        args.step.step(session, &workspace, &program.unwrap_or_default().to_string_lossy())?;
    args.step
        .worker
        .run(session, workspace, step, |it, step| it.execute_command(step, args.command))
}
