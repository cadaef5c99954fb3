//! `treegate commit`

use treegate::{Report, Step};

use super::show::RunArgs;
use crate::failure::Done;
use crate::render::{DIM, GOOD, count};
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
    let row = |Report { commit, changes, step, run, .. }: &Report| {
        let (commit, files) = (commit.as_ref()?.as_str(), count(changes.len(), "file"));
        Some(format!(
            "{GOOD}committed{GOOD:#}: {files} as {commit:.10} {DIM}({step}, run {run}){DIM:#}\n"
        ))
    };
    session.print_outcome(&reports, || reports.iter().filter_map(row).collect());
    Ok(std::process::ExitCode::SUCCESS)
}
