//! Lands a change made by a closure, in the repository of the current folder.

use treegate::{Error, Gate, Step, Workspace};

fn main() -> Result<(), Error> {
    let workspace = Workspace::open(".")?;
    let step = Step::new("add-notes").gate(Gate::shell("not-empty", "test -s NOTES.md"));
    let result = workspace.execute_step(&step, |ctx| {
        std::fs::write(ctx.worktree_path().join("NOTES.md"), "hello\n")?;
        Ok(serde_json::json!({"tokens": 812}))
    });
    match result {
        Ok(report) => println!("{}: {}", report.outcome, report.value),
        Err(Error::GateFailed { gate, output, .. }) => println!("{gate} failed:\n{output}"),
        Err(error) => return Err(error),
    }
    Ok(())
}
