//! `treegate switch`

use super::path::{BranchArg, print_path};
use crate::failure::Done;
use crate::render::{WARN, say};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: BranchArg,
}

pub fn run(args: Args, session: &Session) -> Done {
    let worktree = session.open()?.worktree(&args.of.branch)?;
    if !super::shell_init::change_folder(&worktree)? {
        say(&format!(
            "{WARN}note:{WARN:#} only your shell can change its folder; `treegate shell-init --help` says how to let it\n"
        ));
    }
    print_path(&worktree, session)
}
