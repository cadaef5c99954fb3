//! `treegate status`

use std::io::IsTerminal;
use std::time::Duration;

use treegate::{Overlap, Status};

use crate::failure::{Done, Failure};
use crate::render::{self, DIM, count};
use crate::session::Session;

/// How many overlaps are listed.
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

fn overlaps(overlaps: &[Overlap]) -> String {
    let more = overlaps.len().checked_sub(SHOWN).filter(|more| *more > 0);
    let more = more.map(|more| format!("  {DIM}and {more} more{DIM:#}\n"));
    overlaps.iter().take(SHOWN).map(render::overlap).chain(more).collect()
}

fn text(status: &Status) -> String {
    let runs = [
        render::running_tasks(status),
        overlaps(&status.overlaps),
        render::ended_tasks(&status.tasks),
    ]
    .concat();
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
