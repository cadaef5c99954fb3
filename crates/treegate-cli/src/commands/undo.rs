//! `treegate undo`

use super::show::RunArg;
use crate::failure::Done;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let earlier = workspace.show(&args.of.run)?;
    session.conclude(
        workspace.undo(earlier.run.as_str(), &session.step(&format!("undo-{}", earlier.step))?),
    )
}
