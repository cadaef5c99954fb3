//! Reading a command's output one line at a time.

use std::io::{BufRead, BufReader, Read};

/// A longer line is handed over in pieces.
const LINE_LIMIT: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Output,
    Error,
}

pub(super) fn read_all(source: impl Read, read: impl Fn(&str)) {
    let (mut source, mut line) = (BufReader::new(source), Vec::new());
    while let Ok(1..) = source.by_ref().take(LINE_LIMIT).read_until(b'\n', &mut line) {
        read(&String::from_utf8_lossy(&line));
        line.clear();
    }
}
