//! `treegate path`

use std::io::Write;

use clap_complete::ArgValueCandidates;
use treegate::Worktree;

use crate::failure::{Done, Failure};
use crate::session::Session;

#[derive(clap::Args)]
pub struct BranchArg {
    /// The name of a branch
    #[arg(add = ArgValueCandidates::new(super::completions::branches))]
    pub branch: String,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: BranchArg,
}

pub fn run(args: Args, session: &Session) -> Done {
    print_path(&session.open()?.worktree(&args.of.branch)?, session)
}

/// The path's exact bytes and nothing else, for `cd "$(...)"`.
pub fn print_path(worktree: &Worktree, session: &Session) -> Done {
    if !session.json {
        std::io::stdout()
            .write_all(&[worktree.path().as_os_str().as_encoded_bytes(), b"\n"].concat())
            .map_err(Failure::Output)?;
    }
    session.print(worktree, String::new)
}
