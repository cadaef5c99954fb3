//! `treegate apply`

use super::show::RunArg;
use crate::args::{CommitOptions, GateOptions, LandOptions, ReviewOptions};
use crate::failure::Done;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    commit: CommitOptions,
    #[command(flatten)]
    land: LandOptions,
    #[command(flatten)]
    review: ReviewOptions,
    /// Land only the changes to these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<std::path::PathBuf>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    let earlier = workspace.show_for(&args.of.run, treegate::Purpose::Apply)?;
    let step =
        args.land.apply(args.commit.apply(args.gates.apply(session.step(earlier.step.as_str())?)));
    let step = step.allow_protected(args.review.allow_protected);
    session.conclude(workspace.apply_paths(earlier.run.as_str(), &step, args.paths))
}
