//! `treegate rm`

use treegate::{Cleanup, Removal};

use super::path::BranchArg;
use crate::failure::Done;
use crate::render::{line, quote};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: BranchArg,
    /// Save uncommitted work to a ref and remove the worktree anyway
    #[arg(short, long)]
    force: bool,
    /// Delete the branch even if it is not merged, after saving its tip to a ref
    #[arg(long)]
    delete_branch: bool,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let all = workspace.worktrees()?;
    let options = Cleanup::default().force(args.force).delete_branch(args.delete_branch);
    let removal = workspace.remove_worktree(&args.of.branch, options)?;
    if removal.path == workspace.root() {
        all.iter()
            .find(|other| other.path() != removal.path)
            .map(super::shell_init::change_folder)
            .transpose()?;
    }
    session.print(&removal, || text(&removal, &args.of.branch))
}

pub fn text(removal: &Removal, name: &str) -> String {
    let mut text = format!("Removed {}\n", line(&removal.path.to_string_lossy()));
    text.extend(removal.branch.iter().map(|branch| match removal.branch_deleted {
        true => format!("Deleted the branch {}\n", line(branch)),
        false => format!("Kept the branch {}\n", line(branch)),
    }));
    let again = line(&quote(&format!("{name}-saved")));
    text.extend(removal.saved.iter().map(|saved| {
        format!(
            "Its work is saved in {saved}\nTo get it back: treegate new {again} --from {saved}\n"
        )
    }));
    text
}
