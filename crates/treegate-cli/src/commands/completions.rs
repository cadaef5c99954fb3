//! `treegate completions`

use clap_complete::CompletionCandidate;
use clap_complete::env::Shells;
use treegate::Workspace;

use crate::failure::Done;
use crate::session::Session;

/// The script calls the program back with this set, to have a word completed.
pub const COMPLETE_VARIABLE: &str = "TREEGATE_COMPLETE";

#[derive(clap::Args)]
#[command(
    after_help = "Add to the shell's start-up file:\n  bash, zsh:  eval \"$(treegate completions bash)\"\n  fish:       treegate completions fish | source"
)]
pub struct Args {
    /// The shell to write it for
    #[arg(value_parser = ["bash", "zsh", "fish", "elvish", "powershell"])]
    shell: String,
}

pub fn run(args: Args, session: &Session) -> Done {
    let mut script = Vec::new();
    if let Some(shell) = Shells::builtins().completer(&args.shell) {
        shell.write_registration(
            COMPLETE_VARIABLE,
            "treegate",
            "treegate",
            "treegate",
            &mut script,
        )?;
    }
    let script = String::from_utf8_lossy(&script);
    session.print(&serde_json::json!({"script": script}), || script.to_string())
}

pub fn branches() -> Vec<CompletionCandidate> {
    let branches = Workspace::open(".").and_then(|workspace| workspace.branches());
    branches.unwrap_or_default().into_iter().map(CompletionCandidate::new).collect()
}

pub fn runs() -> Vec<CompletionCandidate> {
    let reports = Workspace::open(".")
        .and_then(|workspace| workspace.log(&treegate::Filter::default(), 30))
        .unwrap_or_default();
    let candidate = |report: &treegate::Report| {
        CompletionCandidate::new(report.run.as_str())
            .help(Some(format!("{} {}", report.step, report.outcome).into()))
    };
    [CompletionCandidate::new("last")].into_iter().chain(reports.iter().map(candidate)).collect()
}
