//! `treegate exec`

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex, PoisonError};

use treegate::{EventKind, Exit, Outcome, Step};

use super::show::RunArg;
use crate::failure::Done;
use crate::render::{self, BOLD};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    /// Show this port on your loopback from the start, be it the command's or a service's
    #[arg(long, value_name = "N")]
    port: Vec<NonZeroU16>,
    /// Let the command reach this host too
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// A program and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let stages = session.stages();
    let shown = Arc::new(Mutex::new(Vec::new()));
    let noted = shown.clone();
    let workspace = session.approved(session.open_with(move |event| match &event.kind {
        EventKind::Listening { port, address, .. } => {
            // The command may have the terminal in raw mode.
            let end = if Session::is_at_terminal() { "\r\n" } else { "\n" };
            render::say(&format!(
                "treegate: port {port} is at {BOLD}http://{address}{BOLD:#}{end}"
            ));
            let entry = serde_json::json!({"port": port, "address": address});
            noted.lock().unwrap_or_else(PoisonError::into_inner).push(entry);
        }
        EventKind::Blocked { host, .. } => {
            let cure = format!("--allow-host {}", render::quote(host));
            render::say(
                &(render::warning(&format!("{host} was blocked; to allow it, add {cure}")) + "\n"),
            );
        }
        _ => stages.show(event),
    })?)?;
    let run = workspace.show_for(&args.of.run, treegate::Purpose::Work)?.run;
    let step =
        args.allow_host.iter().fold(session.in_foreground(session.step("exec")?), Step::allow_host);
    let ports: Vec<_> = args.port.iter().map(|it| it.get()).collect();
    let code = match workspace.exec(run.as_str(), &step, &ports, args.command)? {
        Exit::Code(code) => code as u8,
        _ => session.exit_code(Outcome::Interrupted),
    };
    let ports = shown.lock().unwrap_or_else(PoisonError::into_inner).clone();
    session.print_outcome(
        &serde_json::json!({"run": run, "exit_code": code, "ports": ports}),
        String::new,
    );
    Ok(code.into())
}
