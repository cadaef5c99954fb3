//! `treegate run`

use std::ffi::OsString;
use std::path::Path;

use treegate::Step;

use crate::args::{CommitOptions, GateOptions, LandOptions, WorkerOptions};
use crate::failure::Done;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// The step's name in the history [default: the program's name]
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
    #[command(flatten)]
    worker: WorkerOptions,
    /// The worker: a program and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    let program = args.command.first().and_then(|program| Path::new(program).file_name());
    let step = session.step(
        &args.name.unwrap_or_else(|| program.unwrap_or_default().to_string_lossy().into_owned()),
    )?;
    let step = args.land.apply(args.commit.apply(args.gates.apply(step)));
    let step = args.from.into_iter().fold(step, Step::from);
    args.worker.run(session, workspace, step, |it, step| it.execute_command(step, args.command))
}
