//! `treegate output`

use serde_json::json;
use treegate::Output;

use super::show::RunArg;
use crate::failure::Done;
use crate::render::{long_text, output_piece};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    /// Go on printing until the run has ended
    #[arg(short, long)]
    follow: bool,
    /// Print this gate's output in place of the worker's
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    gate: Option<String>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let run = workspace.show(&args.of.run)?.run;
    let options = args.gate.iter().fold(Output::default().follow(args.follow), Output::gate);
    let json = session.json.then(|| (json!({"run": run, "gate": args.gate}), "output"));
    long_text(json, output_piece, |to| workspace.output(run.as_str(), &options, to))
}
