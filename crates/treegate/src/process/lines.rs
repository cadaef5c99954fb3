//! Reading a command's output in whole lines, as many at a time as have come.

use std::io::{ErrorKind, Read};

use bstr::ByteSlice;

/// A longer line is handed over in pieces.
const LINE_LIMIT: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Output,
    Error,
}

pub(super) fn read_all(mut source: impl Read, read: impl Fn(&str)) {
    let mut buffer = vec![0; 1 << 16];
    let mut waiting = Vec::new();
    loop {
        let chunk = match source.read(&mut buffer) {
            Ok(length @ 1..) => &buffer[..length],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            _ => break,
        };
        let unfinished = match chunk.rfind_byte(b'\n') {
            Some(end) => chunk.len() - end - 1,
            None if waiting.len() >= LINE_LIMIT => 0,
            None => waiting.len() + chunk.len(),
        };
        waiting.extend_from_slice(chunk);
        let whole = waiting.len() - unfinished;
        if whole > 0 {
            read(&waiting[..whole].to_str_lossy());
            waiting.drain(..whole);
        }
    }
    if !waiting.is_empty() {
        read(&waiting.to_str_lossy());
    }
}
