//! `treegate diff`

use std::io::IsTerminal;
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};

use super::show::RunArg;
use crate::failure::Done;
use crate::render::{BOLD, clean};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let report = workspace.show(&args.of.run)?;
    if !session.json && !std::io::stdout().is_terminal() {
        workspace.diff(report.run.as_str(), &mut std::io::stdout().lock())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut patch = Vec::new();
    workspace.diff(report.run.as_str(), &mut patch)?;
    let patch = String::from_utf8_lossy(&patch);
    let document =
        serde_json::json!({"run": report.run, "changes": report.changes, "patch": patch});
    session.print(&document, || clean(&patch).lines().map(coloured).collect())
}

fn coloured(line: &str) -> String {
    let style = match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'd', ..] => BOLD,
        [b'+', ..] => AnsiColor::Green.on_default(),
        [b'-', ..] => AnsiColor::Red.on_default(),
        [b'@', ..] => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    };
    format!("{style}{line}{style:#}\n")
}
