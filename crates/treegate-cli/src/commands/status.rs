//! `treegate status`

use std::io::IsTerminal;
use std::time::Duration;

use treegate::{RunStatus, Status};

use crate::failure::{Done, Failure};
use crate::render::{self, ago, count, line, table};
use crate::session::Session;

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
        std::thread::sleep(Duration::from_millis(250));
    }
}

fn text(status: &Status) -> String {
    let row = |run: &RunStatus| {
        let gate = run.gate.as_ref().map(|gate| format!(" {}", line(gate))).unwrap_or_default();
        let target = run.report.branch.as_deref().map_or(run.report.land.to_string(), line);
        let place = run.queue_position.map_or("-".to_owned(), |place| place.to_string());
        [
            run.report.run.to_string(),
            run.report.step.to_string(),
            ago(run.report.started),
            target,
            place,
            format!("{}{gate}", run.stage),
        ]
    };
    let runs = match status.runs.is_empty() {
        true => "Nothing is running.\n".to_owned(),
        false => {
            table(["RUN", "STEP", "TIME", "TARGET", "QUEUE", "STAGE"], status.runs.iter().map(row))
        }
    };
    let (pool, size) = (&status.pool, |bytes| bytesize::ByteSize(bytes).display().si());
    let limit = pool.max_bytes.map(|max| format!(" of at most {}", size(max))).unwrap_or_default();
    format!(
        "{runs}{} in the pool, {} in use, {}{limit}\n",
        count(pool.slots, "slot"),
        pool.busy,
        size(pool.bytes)
    )
}
