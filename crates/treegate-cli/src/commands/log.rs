//! `treegate log`

use crate::failure::Done;
use crate::render::{ago, is_private, outcome_word, table, time};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// How many runs to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

pub fn run(args: Args, session: &Session) -> Done {
    let reports = session.open()?.log(args.limit)?;
    let row = |report: &treegate::Report| {
        let outcome = outcome_word(report.outcome, is_private(report), false).to_string();
        [
            report.run.to_string(),
            ago(report.started),
            outcome,
            report.changes.len().to_string(),
            time(report.duration_ms),
            report.step.to_string(),
        ]
    };
    session.print(&reports, || match reports.is_empty() {
        true => "No runs yet. Start one with: treegate run -- COMMAND\n".to_owned(),
        false => table(["RUN", "AGE", "OUTCOME", "FILES", "TIME", "STEP"], reports.iter().map(row)),
    })
}
