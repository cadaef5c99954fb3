//! Experiments in a worktree, and keeps the result in a ref without landing it.

use treegate::Workspace;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workspace = Workspace::open(".")?;
    let ctx = workspace.isolate("experiment")?;
    println!(
        "{} works in {} from {}",
        ctx.step_id(),
        ctx.worktree_path().display(),
        ctx.original_head()
    );
    std::fs::write(ctx.worktree_path().join("idea.txt"), "what if\n")?;
    let report = ctx.release()?;
    workspace.diff(report.run.as_str(), &mut std::io::stdout())?;
    Ok(())
}
