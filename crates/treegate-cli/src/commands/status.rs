//! `treegate status`

use std::io::IsTerminal;
use std::time::Duration;

use treegate::{Overlap, Report, RunStatus, Status};

use crate::failure::{Done, Failure};
use crate::render::{self, BOLD, DIM, ago, count, line, outcome_word, output_line, short, table};
use crate::session::Session;

/// How many runs of the inbox are listed, and how many overlaps.
const SHOWN: usize = 25;

#[derive(clap::Args)]
pub struct Args {
    /// Keep showing it as it changes, until Ctrl-C
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let mut shown = String::new();
    loop {
        let status = workspace.status()?;
        if !args.watch || session.json {
            return session.print(&status, || text(&status));
        }
        let text = text(&status);
        if text != shown {
            let clear = if std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" };
            // Past the filter that strips colour, which would strip this too.
            let cleared = std::io::Write::write_all(&mut std::io::stdout(), clear.as_bytes());
            cleared.and_then(|()| render::print(&text)).map_err(Failure::Output)?;
            shown = text;
        }
        std::thread::sleep(Duration::from_millis(if status.runs.is_empty() { 250 } else { 1000 }));
    }
}

fn live_runs(runs: &[RunStatus]) -> String {
    let row = |run: &RunStatus| {
        let gate =
            run.gate.as_ref().map(|gate| format!(" {}", short(gate, 24))).unwrap_or_default();
        let target = run.report.branch.as_deref().map_or(run.report.land.to_string(), line);
        let place = run.queue_position.map_or("-".to_owned(), |place| place.to_string());
        [
            run.report.run.to_string(),
            run.report.step.to_string(),
            ago(run.report.started),
            target,
            place,
            format!("{}{gate}", run.stage),
            run.report.changes.len().to_string(),
            short(&output_line(run.last_line.as_deref().unwrap_or_default()), 50),
        ]
    };
    match runs.is_empty() {
        true => "Nothing is running.\n".to_owned(),
        false => table(
            ["RUN", "STEP", "AGE", "TARGET", "QUEUE", "STAGE", "FILES", "OUTPUT"],
            runs.iter().map(row),
        ),
    }
}

fn overlaps(overlaps: &[Overlap]) -> String {
    let more = overlaps.len().checked_sub(SHOWN).filter(|more| *more > 0);
    let more = more.map(|more| format!("  {DIM}and {more} more{DIM:#}\n"));
    overlaps.iter().take(SHOWN).map(render::overlap).chain(more).collect()
}

fn inbox(inbox: &[Report]) -> String {
    let Some(latest) = inbox.first().map(|it| &it.run) else { return String::new() };
    let row = |report: &Report| {
        let held_for =
            report.held_for.iter().filter_map(|it| it.lines().next()).collect::<Vec<_>>().join(" ");
        let why =
            report.error.as_ref().and_then(|it| it.message.lines().next()).unwrap_or(&held_for);
        [
            report.run.to_string(),
            report.step.to_string(),
            ago(report.started),
            outcome_word(report.outcome, false, false).to_string(),
            report.changes.len().to_string(),
            short(why, 50),
        ]
    };
    let rows =
        table(["RUN", "STEP", "AGE", "OUTCOME", "FILES", "WHY"], inbox.iter().take(SHOWN).map(row));
    let shown = if inbox.len() > SHOWN {
        format!(" These are the latest {SHOWN}; `--json` lists all.")
    } else {
        String::new()
    };
    format!(
        "\n{BOLD}Inbox:{BOLD:#} {} to apply, continue or drop.{shown}\n{rows}{DIM}To look at one: treegate show {latest}{DIM:#}\n\n",
        count(inbox.len(), "run")
    )
}

fn text(status: &Status) -> String {
    let runs = [live_runs(&status.runs), overlaps(&status.overlaps), inbox(&status.inbox)].concat();
    let pool = &status.pool;
    let size = |bytes| bytesize::ByteSize(bytes).display().si();
    let limit = pool.max_bytes.map(|max| format!(" of at most {}", size(max))).unwrap_or_default();
    format!(
        "{runs}{} in the pool, {} in use, {}{limit}\n",
        count(pool.slots, "slot"),
        pool.busy,
        size(pool.bytes)
    )
}
