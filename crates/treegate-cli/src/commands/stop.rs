//! `treegate stop`

use treegate::{CancelToken, Outcome, Report};

use super::show::RunArgs;
use crate::failure::Done;
use crate::render::summary;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArgs,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = &session.open()?;
    let cancel = &CancelToken::new();
    // All at once, or a later one could land while an earlier one is ending.
    let reports = std::thread::scope(|scope| {
        let stop = |run| scope.spawn(move || workspace.stop(run, cancel));
        let threads: Vec<_> = args.of.runs.iter().map(|run| stop(run)).collect();
        let ends = threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        ends.collect::<Result<Vec<_>, _>>()
    })?;
    let describe = |report: &Report| match report.outcome {
        Outcome::Interrupted => summary(report),
        _ => format!("Run {} had ended already.\n{}", report.run, summary(report)),
    };
    let text = || reports.iter().map(describe).collect();
    match &reports[..] {
        [report] => session.print(report, text),
        reports => session.print(&reports, text),
    }
}
