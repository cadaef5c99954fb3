//! `treegate merge`

use treegate::Outcome;

use super::path::BranchArg;
use crate::args::{CommitOptions, GateOptions, ReviewOptions};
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
    #[command(flatten)]
    review: ReviewOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    let branch = &args.of.branch;
    let step = args.commit.apply(args.gates.apply(session.step(&format!("merge-{branch}"))?));
    let step = step.allow_protected(args.review.allow_protected);
    let result =
        if args.squash { workspace.squash(branch, &step) } else { workspace.merge(branch, &step) };
    let has_landed = result.as_ref().is_ok_and(|it| it.outcome == Outcome::Landed);
    let done = session.conclude(result);
    if has_landed {
        super::subagent::merged(branch, &workspace);
    }
    done
}
