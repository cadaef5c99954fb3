//! `treegate new`

use treegate::{IfExists, NewWorktree};

use super::path::{BranchArg, print_path};
use crate::failure::Done;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: BranchArg,
    /// Start a new branch here instead of at HEAD
    #[arg(long, value_name = "REV")]
    from: Option<String>,
    /// If the branch has a worktree, use that
    #[arg(long, conflicts_with = "recreate")]
    reuse: bool,
    /// If the branch has a worktree, save its work to a ref and make it again
    #[arg(long)]
    recreate: bool,
    /// Let `setup` write anywhere, the checkout included
    #[arg(long)]
    no_fence: bool,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    let if_exists = match (args.reuse, args.recreate) {
        (true, _) => IfExists::Reuse,
        (_, true) => IfExists::Recreate,
        _ => IfExists::Fail,
    };
    let options = NewWorktree::default()
        .if_exists(if_exists)
        .fence(!args.no_fence)
        .cancel_token(session.cancel_token()?);
    let worktree = workspace.create_worktree_with(
        &args.of.branch,
        &args.from.into_iter().fold(options, NewWorktree::from),
    )?;
    super::shell_init::change_folder(&worktree)?;
    print_path(&worktree, session)
}
