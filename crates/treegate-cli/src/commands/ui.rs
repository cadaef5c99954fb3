//! `treegate ui`

use std::io::{IsTerminal, stdin, stdout};

use crate::failure::{Done, Failure};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, session: &Session) -> Done {
    let is_dumb = std::env::var_os("TERM").is_some_and(|it| it == "dumb");
    if session.json || is_dumb || !stdin().is_terminal() || !stdout().is_terminal() {
        let lack = if session.json { "has no JSON form" } else { "needs a terminal to draw on" };
        return Err(Failure::Usage(format!(
            "`treegate ui` {lack}; `treegate status` prints the live runs and the inbox"
        )));
    }
    crate::ui::run(session)
}
