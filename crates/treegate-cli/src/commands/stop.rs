//! `treegate stop`

use treegate::CancelToken;

use super::show::RunArg;
use crate::failure::Done;
use crate::render::summary;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
}

pub fn run(args: Args, session: &Session) -> Done {
    let report = session.open()?.stop(&args.of.run, &CancelToken::new())?;
    session.print(&report, || summary(&report))
}
