//! `treegate commit`

use treegate::Step;

use super::show::RunArgs;
use crate::failure::Done;
use crate::render::committed;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArgs,
    /// The message of each commit [default: the run's own, else its step's name]
    #[arg(short, long, allow_hyphen_values = true)]
    message: Option<String>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let step = args.message.into_iter().fold(session.step("commit")?, Step::message);
    let reports = session.open()?.commit(&args.of.runs, &step)?;
    session.print_outcome(&reports, || reports.iter().filter_map(committed).collect());
    Ok(std::process::ExitCode::SUCCESS)
}
