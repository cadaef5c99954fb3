//! `treegate check`

use treegate::Workspace;

use crate::args::GateOptions;
use crate::failure::{Done, Failure};
use crate::render;
use crate::session::Session;

#[derive(clap::Args, Default)]
pub struct Args {
    #[command(flatten)]
    gates: GateOptions,
    /// Use no warm state: a fresh checkout, a fresh `setup`, and no cache
    #[arg(long)]
    cold: bool,
}

pub fn run(args: Args, session: &Session) -> Done {
    let is_plain = args.gates == GateOptions::default() && !args.cold;
    if is_plain && let Some(report) = Workspace::check_from_worker(&session.dir)? {
        session.print_outcome(&report, || render::early_verdict(&report));
        return Ok(session.code_of(&report).into());
    }
    let no_options = || {
        Failure::Usage("inside a worker, `treegate check` takes no options, and is run in the worker's own folder".into())
    };
    if is_in_confined_slot(session) {
        return Err(no_options());
    }
    let check = || {
        let workspace = session.approved(session.open()?)?;
        let step = args.gates.apply(session.step("check")?);
        session.conclude(if args.cold {
            workspace.check_cold(&step)
        } else {
            workspace.check(&step)
        })
    };
    check().map_err(|failure| match failure {
        // The fence keeps a worker from treegate's files.
        Failure::Library(treegate::Error::Io { .. })
            if std::env::var_os("TREEGATE_CHECK").is_some() =>
        {
            no_options()
        }
        failure => failure,
    })
}

/// A check of its own would work there, but would know nothing of the run's gates and rules. Only a
/// confined worker's slot has a whole repository.
fn is_in_confined_slot(session: &Session) -> bool {
    let slot = std::env::var_os("TREEGATE_CHECK").and(std::env::var_os("TREEGATE_WORKTREE"));
    slot.map(std::path::PathBuf::from).is_some_and(|slot| {
        slot.join(".git").is_dir()
            && session.dir.canonicalize().is_ok_and(|it| it.starts_with(slot))
    })
}
