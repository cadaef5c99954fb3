//! A log on disk. It never grows past [`LOG_LIMIT`]: the middle goes, and a line says how much.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

const LOG_LIMIT: u64 = 32 << 20;
/// How much of the beginning stays, and how much of the end stays at least.
const HEAD: u64 = 4 << 20;
const TAIL: u64 = 12 << 20;

const GAP: [&str; 2] = ["\n[treegate: ", " bytes omitted]\n"];

/// What is left out after the head.
#[derive(Clone, Copy, Default)]
struct Gap {
    omitted: u64,
    /// The length of the line that stands in its place.
    length: u64,
}

impl Gap {
    fn of(file: &File) -> Self {
        let mut bytes = [0; 64];
        let read = file.read_at(&mut bytes, HEAD).unwrap_or(0);
        let parse = || {
            let (number, _) =
                bytes[..read].strip_prefix(GAP[0].as_bytes())?.split_once_str(GAP[1])?;
            let omitted = number.to_str().ok()?.parse().ok()?;
            Some(Self { omitted, length: Self::line(omitted).len() as u64 })
        };
        parse().unwrap_or_default()
    }

    fn line(omitted: u64) -> String {
        format!("{}{omitted}{}", GAP[0], GAP[1])
    }
}

/// Appends to the log at `path`, which is open as `file`. A full log is replaced by a shorter file,
/// so that whoever is reading it sees nothing change under them.
pub(super) fn append(file: &mut File, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    if length + bytes.len() as u64 > LOG_LIMIT && length > HEAD + TAIL {
        let gap = Gap::of(file);
        let draft = path.with_extension("draft");
        let mut old = File::open(path)?;
        let mut new = File::create(&draft)?;
        io::copy(&mut Read::by_ref(&mut old).take(HEAD), &mut new)?;
        let omitted = (length - TAIL - HEAD).saturating_sub(gap.length).saturating_add(gap.omitted);
        new.write_all(Gap::line(omitted).as_bytes())?;
        old.seek(SeekFrom::Start(length - TAIL))?;
        io::copy(&mut old, &mut new)?;
        std::fs::rename(&draft, path)?;
        *file = File::options().read(true).append(true).open(path)?;
    }
    file.write_all(bytes)
}

/// Reads a log that another process may still be writing.
pub(crate) struct LogReader {
    file: File,
    path: PathBuf,
}

impl LogReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::open(path)?, path: path.to_owned() })
    }

    /// Copies what has been written since the last call.
    pub fn copy_to(&mut self, to: &mut dyn Write) -> io::Result<()> {
        // It is opened first: once there is a new file, the old one is complete.
        let latest = File::open(&self.path);
        io::copy(&mut self.file, to)?;
        let Ok(mut latest) = latest else { return Ok(()) };
        let old = Gap::of(&self.file);
        let new = Gap::of(&latest);
        if latest.metadata()?.ino() == self.file.metadata()?.ino() || new.omitted <= old.omitted {
            return Ok(());
        }
        // Both count the bytes of the command's whole output.
        let read = (self.file.stream_position()? - old.length).saturating_add(old.omitted);
        let tail_start = HEAD.saturating_add(new.omitted);
        if read < tail_start {
            to.write_all(Gap::line(tail_start - read).as_bytes())?;
        }
        latest.seek(SeekFrom::Start(HEAD + new.length + read.saturating_sub(tail_start)))?;
        self.file = latest;
        io::copy(&mut self.file, to).map(drop)
    }

    /// The last line that is not blank.
    pub fn last_line(mut self) -> Option<String> {
        let length = self.file.metadata().ok()?.len();
        let mut end = Vec::new();
        self.file.seek(SeekFrom::Start(length.saturating_sub(4096))).ok()?;
        self.file.take(4096).read_to_end(&mut end).ok()?;
        last_line(&end)
    }
}

/// The beginning of the last line of `output` that is not blank.
pub(super) fn last_line(output: &[u8]) -> Option<String> {
    let line = output.trim_ascii_end().rsplit(|byte| b"\r\n".contains(byte)).next();
    line.filter(|line| !line.is_empty()).map(|line| line.chars().take(200).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_each_byte_once_or_is_told_how_many_it_missed() {
        for (pause, is_whole) in [(1, true), (90, false)] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("log");
            let mut file =
                File::options().read(true).append(true).create(true).open(&path).unwrap();
            let mut reader = LogReader::open(&path).unwrap();
            let mut seen = Vec::new();
            let chunk = |number: u8| vec![128 + number; 1 << 20];
            for number in 1..=90 {
                append(&mut file, &path, &chunk(number)).unwrap();
                assert!(file.metadata().unwrap().len() <= LOG_LIMIT);
                if number % pause == 0 {
                    reader.copy_to(&mut seen).unwrap();
                }
            }
            if is_whole {
                assert!(seen == (1..=90).flat_map(chunk).collect::<Vec<_>>());
            }
            for text in [seen, std::fs::read(&path).unwrap()] {
                assert!(text.starts_with(&chunk(1)) && text.ends_with(&chunk(90)));
                let Some((head, rest)) = text.split_once_str(GAP[0]) else { continue };
                let (omitted, tail) = rest.split_once_str(GAP[1]).unwrap();
                let omitted: usize = omitted.to_str().unwrap().parse().unwrap();
                assert_eq!(head.len() + omitted + tail.len(), 90 << 20);
            }
        }
    }
}
