//! `treegate diff`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use serde_json::json;
use treegate::Error;

use super::show::RunArg;
use crate::failure::{Done, Failure};
use crate::render::{BOLD, clean, print};
use crate::session::Session;

/// A longer line is handled in pieces, so that memory does not follow the size of a file.
const MAX_PIECE: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let report = workspace.show(&args.of.run)?;
    let diff = |to: &mut dyn Write| {
        workspace.diff(report.run.as_str(), to).map_err(|error| match error {
            Error::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe => {
                Failure::Output(source)
            }
            error => error.into(),
        })?;
        to.flush().map_err(Failure::Output)
    };
    if session.json {
        return as_json(&json!({"run": report.run, "changes": report.changes}), diff);
    } else if io::stdout().is_terminal() {
        let mut style = None;
        diff(&mut Pieces::new(|piece| {
            let line_style = *style.get_or_insert_with(|| style_of(piece));
            style.take_if(|_| piece.ends_with('\n'));
            let (text, end) = piece.strip_suffix('\n').map_or((piece, ""), |text| (text, "\n"));
            print(&format!("{line_style}{}{line_style:#}{end}", clean(text.trim_end_matches('\r'))))
        }))?;
    } else {
        diff(&mut io::stdout().lock())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the object `fields` with the patch as one more field. Nothing is printed until the patch
/// begins, so that an error before then is the only document.
fn as_json(
    fields: &serde_json::Value,
    diff: impl Fn(&mut dyn Write) -> Result<(), Failure>,
) -> Done {
    let mut stdout = BufWriter::new(io::stdout().lock());
    let mut start =
        Some(format!("{},\n  \"patch\": \"", format!("{fields:#}").trim_end_matches(['}', '\n'])));
    let result = diff(&mut Pieces::new(|piece| {
        let quoted = json!(piece).to_string();
        write!(stdout, "{}{}", start.take().unwrap_or_default(), &quoted[1..quoted.len() - 1])
    }));
    let (error, code) = match result {
        Ok(()) => (String::new(), ExitCode::SUCCESS),
        Err(failure) if start.is_some() || matches!(failure, Failure::Output(_)) => {
            return Err(failure);
        }
        Err(failure) => {
            (format!(",\n  \"error\": {}", failure.document()["error"]), ExitCode::FAILURE)
        }
    };
    let ended = write!(stdout, "{}\"{error}\n}}\n", start.unwrap_or_default())
        .and_then(|()| stdout.flush());
    if error.is_empty() { ended.map(|()| code).map_err(Failure::Output) } else { Ok(code) }
}

fn style_of(line: &str) -> Style {
    match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'd', ..] => BOLD,
        [b'+', ..] => AnsiColor::Green.on_default(),
        [b'-', ..] => AnsiColor::Red.on_default(),
        [b'@', ..] => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}

/// Passes on what is written to it as text, a line at a time.
struct Pieces<F> {
    pending: Vec<u8>,
    each: F,
}

impl<F: FnMut(&str) -> io::Result<()>> Pieces<F> {
    fn new(each: F) -> Self {
        Self { pending: Vec::new(), each }
    }
}

impl<F: FnMut(&str) -> io::Result<()>> Write for Pieces<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            // A long line is cut between two characters. No character is longer than four bytes.
            let room = MAX_PIECE + if byte & 0xc0 == 0x80 { 3 } else { 0 };
            if self.pending.len() >= room {
                self.flush()?;
            }
            self.pending.push(byte);
            if byte == b'\n' {
                self.flush()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            (self.each)(&String::from_utf8_lossy(&self.pending))?;
            self.pending.clear();
        }
        Ok(())
    }
}
