//! `treegate undo`

use treegate::Workspace;

use super::show::RunArg;
use crate::args::GateOptions;
use crate::failure::{Done, Failure};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    /// Take it back only if the gates pass without it
    #[arg(long)]
    gated: bool,
    #[command(flatten)]
    gates: GateOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    if !args.gated && args.gates != GateOptions::default() {
        return Err(Failure::Usage("a plain undo runs no gate; add `--gated`".into()));
    }
    let workspace = if args.gated { session.approved(session.open()?) } else { session.open() }?;
    let earlier = workspace.show_for(&args.of.run, treegate::Purpose::Undo)?;
    let step = args.gates.apply(session.step(&format!("undo-{}", earlier.step))?);
    let undo = if args.gated { Workspace::undo_gated } else { Workspace::undo };
    session.conclude(undo(&workspace, &args.of.run, &step))
}
