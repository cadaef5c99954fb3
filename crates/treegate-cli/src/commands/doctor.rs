//! `treegate doctor`

use treegate::{Barrier, Finding, Health, Probe};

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
    session.print_outcome(&diagnosis, || {
        diagnosis.checks.iter().map(line).collect::<String>() + &table(&diagnosis.probes)
    });
    Ok(u8::from(diagnosis.checks.iter().any(|check| check.status == Health::Error)).into())
}

/// One column for each backend.
fn table(probes: &[Probe]) -> String {
    let row = |what: &str, cell: &dyn Fn(&Probe) -> String| {
        format!("{what:34}{}", probes.iter().map(cell).collect::<String>()).trim_end().to_owned()
            + "\n"
    };
    let attempt = |what, pick: fn(&Probe) -> Option<Barrier>| {
        row(what, &|probe| match pick(probe) {
            None => format!("{:12}", "-"),
            Some(it @ Barrier::Blocked) => format!("{:12}", it.to_string()),
            Some(it) => format!("{BAD}{:12}{BAD:#}", it.to_string()),
        })
    };
    let rows = [
        row("A probe tried to", &|it| format!("{:12}", it.backend.to_string())),
        attempt("write outside its folder", |it| Some(it.write)),
        attempt("read a planted secret", |it| Some(it.read)),
        attempt("reach a listener on loopback", |it| Some(it.connect)),
        attempt("get round the proxy", |it| it.proxy),
        attempt("write behind the fence", |it| it.fence),
    ];
    if probes.is_empty() { String::new() } else { format!("\n{}", rows.concat()) }
}
