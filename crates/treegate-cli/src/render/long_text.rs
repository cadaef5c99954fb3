//! Printing a patch or a log, which may be of any size and hold any bytes.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;

use serde_json::json;
use treegate::Error;

use super::{decode, print};
use crate::failure::{Done, Failure};

/// A longer line is handled in pieces, so that memory does not follow the size of a file.
const MAX_PIECE: usize = 64 << 10;

/// Prints what `write` writes. With `json`, it is a field of that name beside those others. At a
/// terminal, each piece is `shown` in a safe form. Anywhere else it stays byte for byte.
pub fn long_text(
    json: Option<(serde_json::Value, &str)>,
    mut shown: impl FnMut(&str) -> String,
    write: impl FnOnce(&mut dyn Write) -> treegate::Result<()>,
) -> Done {
    let write = |to: &mut dyn Write| {
        write(to).map_err(|error| match error {
            Error::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe => {
                Failure::Output(source)
            }
            error => error.into(),
        })?;
        to.flush().map_err(Failure::Output)
    };
    if let Some((fields, name)) = json {
        return as_json(&fields, name, write);
    } else if io::stdout().is_terminal() {
        write(&mut Pieces::new(|piece| print(&shown(&decode(piece)))))?;
    } else {
        write(&mut io::stdout().lock())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the object `fields` with the text as the field `name`. Nothing is printed until the text
/// begins, so that an error before then is the only document.
fn as_json(
    fields: &serde_json::Value,
    name: &str,
    write: impl FnOnce(&mut dyn Write) -> Result<(), Failure>,
) -> Done {
    let mut stdout = BufWriter::new(io::stdout().lock());
    let mut start =
        Some(format!("{},\n  \"{name}\": \"", format!("{fields:#}").trim_end_matches(['}', '\n'])));
    let result = write(&mut Pieces::new(|piece| {
        let quoted = json!(String::from_utf8_lossy(piece)).to_string();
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

/// Passes on what is written to it, a line at a time.
pub struct Pieces<F> {
    pending: Vec<u8>,
    each: F,
}

impl<F: FnMut(&[u8]) -> io::Result<()>> Pieces<F> {
    pub fn new(each: F) -> Self {
        Self { pending: Vec::new(), each }
    }
}

impl<F: FnMut(&[u8]) -> io::Result<()>> Write for Pieces<F> {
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
            (self.each)(&self.pending)?;
            self.pending.clear();
        }
        Ok(())
    }
}
