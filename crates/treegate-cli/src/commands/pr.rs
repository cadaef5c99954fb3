//! `treegate pr`

use treegate::{Purpose, WorkerOutput};

use super::show::RunArg;
use crate::args::{CommitOptions, GateOptions, PullRequestOptions, ReviewOptions};
use crate::detach::detach;
use crate::failure::Done;
use crate::prompt::dollars;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    #[command(flatten)]
    pull_request: PullRequestOptions,
    /// The branch to push [default: the task's own, or else treegate/NAME]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Give each failed check, review and conflict to the task's worker, until the pull request is merged or closed
    #[arg(long)]
    follow: bool,
    /// Stop following after N rounds of mending [default: 5 for an agent; a command is not run again]
    #[arg(long, value_name = "N", requires = "follow")]
    retries: Option<u32>,
    /// Stop following once the task's agent has cost so many US dollars in all [default: the task's budget]
    #[arg(long, value_name = "DOLLARS", value_parser = dollars, requires = "follow")]
    budget: Option<f64>,
    /// Print the run's id and return; the run goes on without the terminal
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    commit: CommitOptions,
    #[command(flatten)]
    review: ReviewOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    let earlier = workspace.show_for(&args.of.run, Purpose::Work)?;
    let step = args.commit.apply(args.gates.apply(session.step(earlier.step.as_str())?));
    let step = args.pull_request.apply(step).allow_protected(args.review.allow_protected);
    let step = args.branch.into_iter().fold(step, treegate::Step::branch);
    let step = args.retries.into_iter().fold(step, treegate::Step::retries);
    let step = args.budget.into_iter().fold(step, treegate::Step::budget).output(WorkerOutput::Log);
    let call = move |workspace: &treegate::Workspace| match args.follow {
        true => workspace.follow_pull_request(earlier.run.as_str(), &step),
        false => workspace.pull_request(earlier.run.as_str(), &step),
    };
    if args.detach { detach(session, workspace, call) } else { session.conclude(call(&workspace)) }
}
