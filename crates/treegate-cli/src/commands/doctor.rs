//! `treegate doctor`

use treegate::{Finding, Health};

use crate::failure::Done;
use crate::render::{BAD, GOOD, WARN, clean};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, session: &Session) -> Done {
    let diagnosis = session.open()?.doctor()?;
    let line = |check: &Finding| {
        let (style, mark) = match check.status {
            Health::Ok => (GOOD, '✓'),
            Health::Warning => (WARN, '!'),
            _ => (BAD, '✗'),
        };
        format!("{style}{mark}{style:#} {:11} {}\n", check.name, clean(&check.detail))
    };
    session.print_outcome(&diagnosis, || diagnosis.checks.iter().map(line).collect());
    Ok(u8::from(diagnosis.checks.iter().any(|check| check.status == Health::Error)).into())
}
