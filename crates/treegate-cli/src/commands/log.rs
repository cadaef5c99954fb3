//! `treegate log`

use crate::failure::Done;
use crate::render::{ago, is_private, line, outcome_word, table, time};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// How many runs to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    limit: usize,
    /// List the gates that failed and then passed, those that did so most often first
    #[arg(long)]
    flaky: bool,
}

pub fn run(args: Args, session: &Session) -> Done {
    if args.flaky {
        return flaky_gates(args.limit, session);
    }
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

fn flaky_gates(limit: usize, session: &Session) -> Done {
    let mut gates = session.open()?.flaky_gates()?;
    gates.truncate(limit);
    let row = |gate: &treegate::FlakyGate| {
        [gate.flaky.to_string(), gate.runs.to_string(), gate.last_run.to_string(), line(&gate.name)]
    };
    session.print(&gates, || match gates.is_empty() {
        true => "No gate has been flaky. That can be seen only for a gate that has `retries`.\n"
            .to_owned(),
        false => table(["FLAKY", "OF", "LAST RUN", "GATE"], gates.iter().map(row)),
    })
}
