//! `treegate wait`

use std::time::Duration;

use treegate::{Outcome, Report, Wait};

use super::show::RunArgs;
use crate::args::duration;
use crate::failure::Done;
use crate::render::{attempts, summary};
use crate::session::Session;

/// As from the program `timeout`.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArgs,
    /// Return when the first of them has ended, and exit as that one did
    #[arg(long)]
    any: bool,
    /// Exit with 124 after this long, such as 10m; the runs go on
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let options = args.timeout.into_iter().fold(Wait::default().any(args.any), Wait::timeout);
    let workspace = session.open()?;
    let mut reports = workspace.wait(&args.of.runs, &options)?;
    let is_running = |report: &Report| report.outcome == Outcome::Running;
    if args.any {
        reports
            .sort_by_key(|it| (is_running(it), it.started + Duration::from_millis(it.duration_ms)));
    }
    let text = || reports.iter().map(|it| attempts(&workspace, it) + &summary(it)).collect();
    match &reports[..] {
        [report] => session.print_outcome(report, text),
        reports => session.print_outcome(&reports, text),
    }
    let counted = &reports[..if args.any { 1 } else { reports.len() }];
    if counted.iter().any(is_running) {
        return Ok(TIMED_OUT.into());
    }
    Ok(counted.iter().map(|it| session.code_of(it)).find(|code| *code != 0).unwrap_or(0).into())
}
