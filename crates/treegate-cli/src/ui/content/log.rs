//! The output of a worker or a gate, as it is written.

use std::io::{self, Write};
use std::ops::Range;

use bstr::ByteSlice;
use treegate::{CancelToken, Output, RunId, Workspace, find_failure};

use super::lines::Lines;
use crate::render::output_piece;
use crate::ui::feed::{Feed, Shared};
use crate::ui::pane::Content;
use crate::ui::style::{RED, Row};

/// The most memory that one log takes.
const LIMIT: usize = 256 << 20;

#[derive(Default)]
pub struct Log {
    lines: Lines,
    /// The line that says what failed.
    failure: Option<usize>,
    is_opened: bool,
    /// It is set when all has been read, or nothing more can be.
    pub end: Option<Result<(), String>>,
}

impl Log {
    /// Goes on reading for as long as the run lives.
    pub fn follow(workspace: &Workspace, run: &RunId, output: Output) -> Feed<Self> {
        let workspace = workspace.clone();
        let run = run.clone();
        Feed::start(move |log, cancel| {
            let output = output.follow(true).cancel_token(cancel.clone());
            let end = workspace.output(run.as_str(), &output, &mut Sink { log, cancel });
            log.update(|it| it.end = Some(end.map_err(|error| error.to_string())));
        })
    }

    /// The output of a gate that has its verdict. If it `has_failed`, the place is looked for.
    pub fn of_gate(workspace: &Workspace, run: &RunId, gate: &str, has_failed: bool) -> Feed<Self> {
        let workspace = workspace.clone();
        let run = run.clone();
        let output = Output::default().gate(gate);
        Feed::start(move |log, _| {
            let mut bytes = Vec::new();
            let mut lines = Lines::default();
            let mut failure = None;
            let end = workspace.output(run.as_str(), &output, &mut bytes);
            let wanted = has_failed.then(|| find_failure(&bytes)).flatten();
            for (number, line) in bytes.lines_with_terminator().enumerate() {
                if wanted == Some(number) {
                    failure = Some(lines.range().end);
                }
                lines.push(line);
            }
            let end = Some(end.map_err(|error| error.to_string()));
            log.update(|it| *it = Self { lines, failure, is_opened: false, end });
        })
    }

    /// The line to open it at. It is given once, so that the user can scroll away.
    pub fn take_opening(&mut self) -> Option<usize> {
        self.failure.filter(|_| !std::mem::replace(&mut self.is_opened, true))
    }
}

impl Content for Log {
    fn range(&self) -> Range<usize> {
        self.lines.range()
    }

    fn line(&mut self, number: usize) -> Row {
        let line = self.lines.get(number);
        let row =
            Row::from(output_piece(line.trim_end_matches(['\r', '\n'])).replace('\t', "    "));
        if self.failure == Some(number) { row.style(RED.bold()) } else { row }
    }
}

struct Sink<'a> {
    log: &'a Shared<Log>,
    cancel: &'a CancelToken,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.cancel.is_cancelled() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.log.update(|log| {
            log.lines.push(bytes);
            log.lines.keep_within(LIMIT);
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
