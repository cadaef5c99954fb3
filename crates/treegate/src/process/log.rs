//! A command's output: streamed to a file, with only both ends ever in memory.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use crate::error::{Context, Result};
use crate::event::{Emit, EventKind};
use crate::truncate::{OUTPUT_LIMIT, excerpt};

pub(crate) struct Log<'a> {
    file: File,
    path: PathBuf,
    events: &'a dyn Emit,
}

impl<'a> Log<'a> {
    pub fn create(path: &Path, events: &'a dyn Emit) -> Result<Self> {
        crate::fs::remove_file(path)?;
        let file = File::options().read(true).append(true).create_new(true).open(path);
        Ok(Self { file: file.at("create", path)?, path: path.to_owned(), events })
    }

    /// An earlier command's log, to read.
    pub fn open(path: &Path, events: &'a dyn Emit) -> Result<Self> {
        Ok(Self { file: File::open(path).at("read", path)?, path: path.to_owned(), events })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes)
    }

    /// Copies `source` to the file until it ends.
    pub fn drain(&self, mut source: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        let mut announced: Option<Instant> = None;
        loop {
            let chunk = match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(length) => &buffer[..length],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            self.append(chunk)?;
            if announced.is_none_or(|time| time.elapsed() > Duration::from_millis(200))
                && let Some(line) = chunk.trim_ascii_end().lines().next_back()
            {
                announced = Some(Instant::now());
                self.events.emit(EventKind::Output { line: line.chars().take(200).collect() });
            }
        }
    }

    /// Both ends of the output, as reports carry them.
    pub fn excerpt(&self) -> Result<String> {
        self.ends(OUTPUT_LIMIT)
    }

    /// Both ends of the output, in at most `limit` bytes.
    pub fn ends(&self, limit: usize) -> Result<String> {
        let total = self.file.metadata().at("read", &self.path)?.len();
        let length = total.min(limit as u64);
        let read = |offset| {
            let mut bytes = vec![0; length as usize];
            self.file.read_exact_at(&mut bytes, offset).map(|()| bytes).at("read", &self.path)
        };
        let (head, tail) = (read(0)?, read(total - length)?);
        let whole = String::from_utf8_lossy(&head);
        Ok(if length == total && whole.len() <= limit {
            whole.into_owned()
        } else {
            excerpt(&head, &tail, total, limit)
        })
    }
}
