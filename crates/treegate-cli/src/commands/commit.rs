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
    /// The message of each commit [default: those of the task's runs, else its name]
    #[arg(short, long, allow_hyphen_values = true)]
    message: Option<String>,
    #[command(flatten)]
    hooks: crate::args::HookOptions,
    /// What confines the commit hooks
    #[arg(long, value_name = "BACKEND", value_parser = crate::args::backend())]
    sandbox: Option<treegate::Backend>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let step = args.message.into_iter().fold(session.step("commit")?, Step::message);
    let step = args.sandbox.into_iter().fold(step.no_verify(args.hooks.no_verify), Step::sandbox);
    let reports = session.open()?.commit(&args.of.runs, &step)?;
    session.print_outcome(&reports, || reports.iter().filter_map(committed).collect());
    Ok(std::process::ExitCode::SUCCESS)
}
