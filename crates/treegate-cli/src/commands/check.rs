//! `treegate check`

use crate::args::GateOptions;
use crate::failure::Done;
use crate::session::Session;

#[derive(clap::Args, Default)]
pub struct Args {
    #[command(flatten)]
    gates: GateOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    session.conclude(workspace.check(&args.gates.apply(session.step("check")?)))
}
