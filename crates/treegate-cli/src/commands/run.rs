//! `treegate run`

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use treegate::{Step, WorkerOutput};

use crate::args::{CommitOptions, GateOptions, LandOptions, duration};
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
    /// Stop an attempt of the worker after this long, such as 10m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Run the worker again, up to N times, after a failed gate or a conflict
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Fail if the worker changes nothing
    #[arg(long)]
    require_changes: bool,
    /// Let the worker write only in its slot, and hide credentials and your git refs from it
    #[arg(long, conflicts_with = "no_fence")]
    confine: bool,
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
    let step =
        args.timeout.into_iter().fold(args.from.into_iter().fold(step, Step::from), Step::timeout);
    let output = if session.json { WorkerOutput::Stderr } else { WorkerOutput::Inherit };
    let step = step.retries(args.retries).require_changes(args.require_changes).output(output);
    let step = if args.confine { step.confine(true) } else { step };
    session.conclude(workspace.execute_command(&step, args.command))
}
