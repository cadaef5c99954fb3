//! `treegate drop`

use treegate::Action;

use super::show::RunArgs;
use crate::failure::Done;
use crate::render::dropped;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArgs,
}

pub fn run(args: Args, session: &Session) -> Done {
    let reports = session.open()?.drop_runs(&args.of.runs)?;
    let (done, waiting): (Vec<_>, Vec<_>) =
        reports.iter().partition(|it| it.obstacle(Action::Drop).is_some());
    let notes = done
        .iter()
        .map(|it| format!("Run {} is {}, so it was not waiting for you.\n", it.run, it.outcome));
    session.print(&reports, || {
        notes.chain((!waiting.is_empty()).then(|| dropped(waiting.len()))).collect()
    })
}
