//! `treegate shell`

use treegate::EventKind;

use super::show::RunArg;
use crate::args::{CommitOptions, GateOptions, LandOptions};
use crate::failure::Done;
use crate::render::{BOLD, plain, say};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    commit: CommitOptions,
    #[command(flatten)]
    land: LandOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    let stages = session.stages();
    let workspace = session.approved(session.open_with(move |event| {
        stages.show(event);
        if let EventKind::Feedback { text, .. } = &event.kind {
            let how = "`exit 0` gates and lands the work. `exit 1` only keeps it.";
            say(&format!(
                "{}\n{BOLD}You are in a worktree of its own.{BOLD:#} {how}\n",
                plain(text)
            ));
        }
    })?)?;
    let earlier = workspace.show_for(&args.of.run, treegate::Purpose::Work)?;
    let step = session.in_foreground(session.step(earlier.step.as_str())?);
    let step = args.land.apply(args.commit.apply(args.gates.apply(step)));
    let asker = session.clone();
    let confirm = move || {
        !Session::is_at_terminal() || asker.ask("Gate and land the work?", false).unwrap_or(false)
    };
    session.conclude(workspace.shell(earlier.run.as_str(), &step, confirm))
}
