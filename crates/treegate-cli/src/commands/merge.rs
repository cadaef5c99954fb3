//! `treegate merge`

use super::path::BranchArg;
use crate::args::{CommitOptions, GateOptions};
use crate::failure::Done;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: BranchArg,
    /// Land it as one new commit instead of keeping its commits
    #[arg(long)]
    squash: bool,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    commit: CommitOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    let (workspace, branch) = (session.approved(session.open()?)?, &args.of.branch);
    let step = args.commit.apply(args.gates.apply(session.step(&format!("merge-{branch}"))?));
    session.conclude(if args.squash {
        workspace.squash(branch, &step)
    } else {
        workspace.merge(branch, &step)
    })
}
