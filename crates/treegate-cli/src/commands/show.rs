//! `treegate show`

use clap_complete::ArgValueCandidates;

use crate::failure::Done;
use crate::render;
use crate::session::Session;

#[derive(clap::Args)]
pub struct RunArg {
    /// A run's id or a unique prefix of it, `last`, or a name, which means a run with all that continue it
    #[arg(add = ArgValueCandidates::new(super::completions::runs))]
    pub run: String,
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// A run's id or a unique prefix of it, `last`, or a name, which means a run with all that continue it
    #[arg(required = true, value_name = "RUN", add = ArgValueCandidates::new(super::completions::runs))]
    pub runs: Vec<String>,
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
    session.print(&shown, || {
        render::attempts(&workspace, &shown.report) + &render::details(&shown.report, &shown.events)
    })
}
