//! Giving a large file new content by writing only the parts that differ.
//!
//! It is not atomic, so it is for files that nobody reads meanwhile and that can be made again.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::SystemTime;

use super::{FileKind, Stat, fault};
use crate::error::{Context, Result};

/// How much is read at once, and the least that is written.
const BLOCK: usize = 64 << 10;
const PAGE: usize = 4 << 10;

pub(crate) struct Overwriter<'a> {
    path: &'a Path,
    file: File,
    position: u64,
    block: Vec<u8>,
}

impl<'a> Overwriter<'a> {
    /// Anything but a plain file with no other name is removed first, so the writes stay at `path`.
    /// So is another user's file, whose time could not be set.
    pub fn open(path: &'a Path) -> Result<Self> {
        let is_plain =
            |it: Stat| it.kind == FileKind::File && !it.linked && it.permissions & 0o600 == 0o600;
        let is_own = || {
            path.symlink_metadata().is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw())
        };
        if !(Stat::of(path).is_some_and(is_plain) && is_own()) {
            super::remove_all(path)?;
        }
        fault::point("write", path)?;
        Ok(Self {
            path,
            file: super::open_shared(path).at("write", path)?,
            position: 0,
            block: Vec::new(),
        })
    }

    pub fn finish(self, modified: SystemTime) -> Result<()> {
        let file = &self.file;
        file.set_len(self.position)
            .and_then(|()| file.set_modified(modified))
            .at("write", self.path)
    }
}

impl Write for Overwriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(BLOCK)];
        self.block.resize(bytes.len(), 0);
        let mut differing = 0..bytes.len();
        if self.file.read_exact_at(&mut self.block, self.position).is_ok() {
            let differs = |(old, new): (&[u8], &[u8])| old != new;
            let pages = || self.block.chunks(PAGE).zip(bytes.chunks(PAGE));
            differing = match pages().position(differs).zip(pages().rposition(differs)) {
                Some((first, last)) => first * PAGE..bytes.len().min((last + 1) * PAGE),
                None => 0..0,
            };
        }
        self.file
            .write_all_at(&bytes[differing.clone()], self.position + differing.start as u64)?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Copies a git index. Git compares its time with its entries' to spot racy ones.
pub(crate) fn copy_with_time(from: &Path, to: &Path) -> Result<()> {
    let source = File::open(from).at("read", from)?;
    let modified = source.metadata().and_then(|it| it.modified()).at("read", from)?;
    let mut copy = Overwriter::open(to)?;
    io::copy(&mut BufReader::with_capacity(BLOCK, source), &mut copy).at("write", to)?;
    copy.finish(modified)
}
