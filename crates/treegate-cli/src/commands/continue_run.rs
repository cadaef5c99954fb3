//! `treegate continue`

use std::ffi::OsString;

use super::show::RunArg;
use crate::args::{CommitOptions, GateOptions, LandOptions, WorkerOptions};
use crate::failure::Done;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    /// The step's name in the history [default: that of RUN]
    #[arg(long, value_name = "STEP", allow_hyphen_values = true)]
    name: Option<String>,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    commit: CommitOptions,
    #[command(flatten)]
    land: LandOptions,
    #[command(flatten)]
    worker: WorkerOptions,
    /// The worker: a program and its arguments [default: that of RUN]
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    let earlier = workspace.show(&args.of.run)?;
    let step = session.step(args.name.as_deref().unwrap_or(earlier.step.as_str()))?;
    let step = args.land.apply(args.commit.apply(args.gates.apply(step)));
    args.worker.run(session, workspace, step, move |workspace, step| {
        workspace.continue_run(earlier.run.as_str(), step, args.command)
    })
}
