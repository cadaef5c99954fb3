//! `treegate prune`

use std::time::Duration;

use treegate::{Prune, Pruned};

use crate::args::duration;
use crate::failure::Done;
use crate::render::{count, line};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// Show what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Also forget runs and saved work older than this, such as 30d, and spare younger worktrees
    #[arg(long, value_name = "TIME", value_parser = duration)]
    older_than: Option<Duration>,
    /// Also free the disk space of the idle slots; they are made again when needed
    #[arg(long)]
    slots: bool,
}

pub fn run(args: Args, session: &Session) -> Done {
    let options =
        args.older_than.into_iter().fold(Prune::default().dry_run(args.dry_run), Prune::older_than);
    let pruned = session.open()?.prune(options.slots(args.slots))?;
    session.print(&pruned, || text(&pruned))
}

fn text(pruned: &Pruned) -> String {
    let (removed, freed) =
        if pruned.dry_run { ("Would remove", "Would free") } else { ("Removed", "Freed") };
    let mut things: Vec<_> = pruned
        .worktrees
        .iter()
        .chain(&pruned.folders)
        .chain(&pruned.slots)
        .map(|path| line(path))
        .collect();
    things
        .extend(pruned.branches.iter().map(|branch| format!("the merged branch {}", line(branch))));
    if pruned.runs.len() + pruned.refs.len() > 0 {
        things.push(format!(
            "{} and {}, with any work in them that never landed",
            count(pruned.runs.len(), "run"),
            count(pruned.refs.len(), "ref")
        ));
    }
    if things.is_empty() {
        return "Nothing to prune.\n".to_owned();
    }
    let lines: String = things.iter().map(|thing| format!("{removed} {thing}\n")).collect();
    format!("{lines}{freed} {}\n", bytesize::ByteSize(pruned.bytes_freed))
}
