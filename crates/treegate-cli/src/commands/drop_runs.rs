//! `treegate drop`

use super::show::RunArgs;
use crate::failure::Done;
use crate::render::count;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArgs,
}

pub fn run(args: Args, session: &Session) -> Done {
    let reports = session.open()?.drop_runs(&args.of.runs)?;
    session.print(&reports, || {
        format!("Dropped {}. Any work is kept until it is pruned.\n", count(reports.len(), "run"))
    })
}
