//! `treegate show`

use clap_complete::ArgValueCandidates;

use crate::failure::Done;
use crate::render;
use crate::session::Session;

#[derive(clap::Args)]
pub struct RunArg {
    /// A run's id, a unique prefix of one, or `last`
    #[arg(add = ArgValueCandidates::new(super::completions::runs))]
    pub run: String,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
}

#[derive(serde::Serialize)]
struct Shown {
    #[serde(flatten)]
    report: treegate::Report,
    events: Vec<treegate::Event>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let report = workspace.show(&args.of.run)?;
    let shown = Shown { events: workspace.events(report.run.as_str())?, report };
    session.print(&shown, || render::details(&shown.report, &shown.events))
}
