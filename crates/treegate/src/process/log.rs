//! A command's output: streamed to a file, with only both ends ever in memory.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::excerpt::{Failures, essence};
use super::log_file;
use crate::error::{Context, Result};
use crate::event::{Emit, EventKind};
use crate::secret::{self, Secrets};
use crate::truncate::{OUTPUT_LIMIT, excerpt};

pub(crate) struct Log<'a> {
    file: Mutex<File>,
    path: PathBuf,
    events: &'a dyn Emit,
    secrets: &'a Secrets,
    /// The end of the output so far, if that may be the beginning of a secret.
    pending: Mutex<Vec<u8>>,
}

impl<'a> Log<'a> {
    /// The `secrets` never reach the file.
    pub fn create(path: &Path, events: &'a dyn Emit, secrets: &'a Secrets) -> Result<Self> {
        crate::fs::remove_file(path)?;
        let file = File::options().read(true).append(true).create_new(true).open(path);
        let file = file.at("create", path)?.into();
        Ok(Self { file, path: path.to_owned(), events, secrets, pending: Mutex::default() })
    }

    /// An earlier command's log, to read.
    pub fn open(path: &Path, events: &'a dyn Emit) -> Result<Self> {
        let file = File::open(path).at("read", path)?.into();
        Ok(Self {
            file,
            path: path.to_owned(),
            events,
            secrets: &secret::NONE,
            pending: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn secrets(&self) -> &Secrets {
        self.secrets
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes, |all| self.secrets.settled(all)).map(drop)
    }

    /// Writes what was held back, once the command has ended.
    pub(super) fn finish(&self) -> io::Result<()> {
        self.write(b"", <[u8]>::len).map(drop)
    }

    /// Writes as much as is `settled` of the output so far, and returns that.
    fn write(&self, bytes: &[u8], settled: impl FnOnce(&[u8]) -> usize) -> io::Result<Vec<u8>> {
        let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        pending.extend(bytes);
        let length = settled(&pending);
        let masked = self.secrets.mask(&pending[..length]).into_owned();
        pending.drain(..length);
        log_file::append(&mut self.file(), &self.path, &masked).map(|()| masked)
    }

    fn file(&self) -> MutexGuard<'_, File> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Copies `source` to the file until it ends.
    pub fn drain(&self, mut source: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        let mut announced: Option<Instant> = None;
        loop {
            let chunk = match source.read(&mut buffer) {
                Ok(0) => return self.finish(),
                Ok(length) => &buffer[..length],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            let written = self.write(chunk, |all| self.secrets.settled(all))?;
            if announced.is_none_or(|time| time.elapsed() > Duration::from_millis(200))
                && let Some(line) = log_file::last_line(&written)
            {
                announced = Some(Instant::now());
                self.events.emit(EventKind::Output { line });
            }
        }
    }

    /// Both ends of the output, as reports carry them.
    pub fn excerpt(&self) -> Result<String> {
        self.ends(OUTPUT_LIMIT)
    }

    /// What a report carries of the output of a command that has failed: the lines that say what
    /// failed, and the end. Where there are none, it is both ends.
    pub fn failure_excerpt(&self) -> Result<String> {
        let total = self.file().metadata().at("read", &self.path)?.len();
        let failures =
            if total > OUTPUT_LIMIT as u64 { self.failures()? } else { Failures::default() };
        if failures.is_empty() {
            return self.excerpt();
        }
        let text = failures.text(OUTPUT_LIMIT * 3 / 4);
        let ends = self.ends(2 * OUTPUT_LIMIT)?;
        let marker = |omitted| format!("[... {omitted} bytes omitted ...]\n");
        let mut room = OUTPUT_LIMIT - text.len() - marker(total).len();
        let mut fits = |line: &&str| room.checked_sub(line.len()).map(|left| room = left).is_some();
        let mut end: Vec<_> = ends.split_inclusive('\n').rev().take_while(&mut fits).collect();
        end.reverse();
        let end = end.concat();
        let omitted = total.saturating_sub((text.len() + end.len()) as u64);
        Ok([text, marker(omitted), end].concat())
    }

    /// It is equal for two commands that have failed in the same way, and empty for a silent one.
    pub fn essence(&self) -> Result<Vec<Vec<u8>>> {
        Ok(match self.failures()? {
            failures if failures.is_empty() => essence(self.ends(1 << 20)?.lines()),
            failures => essence(failures.lines()),
        })
    }

    fn failures(&self) -> Result<Failures> {
        let file = File::open(&self.path);
        file.and_then(|file| Failures::find(BufReader::new(file))).at("read", &self.path)
    }

    /// Writes the folder `to` wherever the output names the folder `from`.
    pub fn replace_path(&mut self, from: &Path, to: &Path) -> Result<()> {
        let [from, to] = [from, to].map(|path| [path.as_os_str().as_encoded_bytes()]);
        let draft = self.path.with_extension("draft");
        let replace = || {
            let finder = aho_corasick::AhoCorasick::new(from).map_err(io::Error::other)?;
            if finder.stream_find_iter(File::open(&self.path)?).next().is_some() {
                let mut file = BufWriter::new(File::create(&draft)?);
                finder.try_stream_replace_all(File::open(&self.path)?, &mut file, &to)?;
                file.flush().and_then(|()| std::fs::rename(&draft, &self.path))?;
            }
            File::options().read(true).append(true).open(&self.path)
        };
        replace().map(|file| self.file = file.into()).at("write", &self.path)
    }

    /// Puts `text`, which is made from the output, in its place.
    pub fn rewrite(&mut self, text: &str) -> Result<()> {
        crate::fs::replace(&self.path, text.as_bytes())?;
        let file = File::options().read(true).append(true).open(&self.path);
        file.map(|file| self.file = file.into()).at("write", &self.path)
    }

    /// Both ends of the output, in at most `limit` bytes.
    pub fn ends(&self, limit: usize) -> Result<String> {
        let total = self.file().metadata().at("read", &self.path)?.len();
        let length = total.min(limit as u64);
        let read = |offset| {
            let mut bytes = vec![0; length as usize];
            self.file().read_exact_at(&mut bytes, offset).map(|()| bytes).at("read", &self.path)
        };
        let head = read(0)?;
        let tail = read(total - length)?;
        let whole = String::from_utf8_lossy(&head);
        Ok(if length == total && whole.len() <= limit {
            whole.into_owned()
        } else {
            excerpt(&head, &tail, total, limit)
        })
    }
}
