//! `treegate init`

use crate::failure::Done;
use crate::render::{DIM, clean, line};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// Print the JSON Schema of treegate.toml instead
    #[arg(long)]
    schema: bool,
}

pub fn run(args: Args, session: &Session) -> Done {
    if args.schema {
        let schema = treegate::config_schema();
        return session.print(&schema, || format!("{schema:#}\n"));
    }
    let (path, kinds) = session.open()?.init()?;
    let written: String = clean(&std::fs::read_to_string(&path)?)
        .lines()
        .map(|line| format!("  {DIM}│{DIM:#} {line}\n"))
        .collect();
    let next = match kinds.is_empty() {
        true => "No test command was recognised, so add your gate to the file.".to_owned(),
        false => format!(
            "Found: {}. To try the gates on your files as they are: treegate check",
            kinds.join(", ")
        ),
    };
    let path = path.to_string_lossy();
    session.print(&serde_json::json!({"path": path, "projects": kinds}), || {
        format!("Wrote {}\n{written}{next}\n", line(&path))
    })
}
