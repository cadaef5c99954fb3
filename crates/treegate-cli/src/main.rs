//! The `treegate` program: arguments in, words out. Git and policy are the library's.

mod args;
mod commands;
mod detach;
mod failure;
mod help;
mod prompt;
#[cfg(test)]
mod reference;
mod render;
mod session;
mod ui;

use std::process::ExitCode;

use args::Cli;
use clap::FromArgMatches;
use failure::Failure;
use session::Session;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

fn main() -> ExitCode {
    clap_complete::CompleteEnv::with_factory(help::command)
        .var(commands::COMPLETE_VARIABLE)
        .complete();
    let cli = match help::command().try_get_matches().and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli,
        Err(error) => {
            let wants_json =
                std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json");
            if !wants_json || !error.use_stderr() {
                error.exit();
            }
            return Failure::Usage(error.to_string()).report(true);
        }
    };
    if cli.verbose {
        // The libraries that talk to a cluster would log every frame.
        let own = Targets::new().with_target("treegate", LevelFilter::DEBUG);
        let log = tracing_subscriber::fmt().with_max_level(LevelFilter::DEBUG);
        log.with_writer(std::io::stderr)
            .with_timer(tracing_subscriber::fmt::time::uptime())
            .with_level(false)
            .with_target(false)
            // It would report a failed write on standard error, and panic when that failed too.
            .log_internal_errors(false)
            .finish()
            .with(own)
            .init();
    }
    let json = cli.json;
    let result = Session::new(&cli).and_then(|session| cli.command.run(&session));
    result.unwrap_or_else(|failure| failure.report(json))
}
