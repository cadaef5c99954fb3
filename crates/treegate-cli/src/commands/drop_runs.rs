//! `treegate drop`

use super::show::RunArgs;
use crate::failure::Done;
use crate::render::dropped;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArgs,
}

pub fn run(args: Args, session: &Session) -> Done {
    let reports = session.open()?.drop_runs(&args.of.runs)?;
    session.print(&reports, || dropped(reports.len()))
}
