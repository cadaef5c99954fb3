//! Reading objects through one git process that stays running, because a step asks dozens of
//! small questions and a new process for each would cost more than the answers.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Mutex, PoisonError};

use bstr::ByteSlice;

use super::Repo;
use super::output::unexpected;
use crate::error::{Error, Result};
use crate::ids::ObjectId;

/// Git does not free the objects that it parses, so a server is replaced after this many requests.
const LIFETIME: usize = 5000;
const WORDS: [&str; 2] = ["cat-file", "--batch-command"];

#[derive(Default)]
pub(super) struct Reader(Mutex<Option<Server>>);

struct Server {
    child: Child,
    output: BufReader<ChildStdout>,
    requests: usize,
}

impl Repo {
    /// The object that `name` stands for, if it exists. Not for users' text.
    pub(super) fn lookup(&self, name: &str) -> Result<Option<ObjectId>> {
        let answer = self.read(format!("info {name}\n"), read_line)?;
        Ok(answer.split_str(" ").next().and_then(ObjectId::parse).filter(|_| !is_missing(&answer)))
    }

    pub fn has_object(&self, id: &ObjectId) -> Result<bool> {
        Ok(self.lookup(id.as_str())?.is_some())
    }

    /// Fails if the object is missing.
    pub fn require(&self, id: &ObjectId) -> Result<()> {
        self.lookup(id.as_str())?.map(drop).ok_or_else(|| missing(id))
    }

    pub fn empty_blob(&self) -> ObjectId {
        ObjectId::from_raw(&self.hash.of(&[b"blob 0\0"]))
    }

    pub fn store_empty_blob(&self) -> Result<ObjectId> {
        self.write_objects(|drafts| drafts.add("blob", b""))
    }

    pub fn store_blob(&self, content: &[u8]) -> Result<ObjectId> {
        self.write_objects(|drafts| drafts.add("blob", content))
    }

    pub fn size_of(&self, id: &ObjectId) -> Result<Option<u64>> {
        let answer = self.read(format!("info {id}\n"), read_line)?;
        Ok(answer.rsplit_str(" ").next().and_then(|size| size.to_str().ok()?.parse().ok()))
    }

    /// A whole object, in memory: for trees, commits and links.
    pub fn contents(&self, id: &ObjectId) -> Result<Vec<u8>> {
        let read = |_: &str, contents: &mut dyn Read| {
            let mut bytes = Vec::new();
            contents.read_to_end(&mut bytes).map(|_| bytes)
        };
        self.stream(id, read)?.map_err(|error| Error::git(WORDS[0], error.to_string()))
    }

    /// Gives `take` the header that the object has in a loose file, and its contents to read.
    pub(super) fn stream<T>(
        &self,
        id: &ObjectId,
        take: impl FnOnce(&str, &mut dyn Read) -> T,
    ) -> Result<T> {
        let taken = self.read(format!("contents {id}\n"), |output| {
            let line = read_line(output)?;
            let line = line.to_str_lossy();
            let Some((_, about)) = line.split_once(' ') else { return Ok(None) };
            let Some(size) = about.split_once(' ').and_then(|(_, size)| size.parse().ok()) else {
                return Ok(None);
            };
            let mut contents = output.take(size);
            let taken = take(&format!("{about}\0"), &mut contents);
            io::copy(&mut contents, &mut io::sink())?;
            // This fails if git has ended before the object did.
            output.read_exact(&mut [0])?;
            Ok(Some(taken))
        })?;
        taken.ok_or_else(|| missing(id))
    }

    fn read<T>(
        &self,
        request: String,
        answer: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<T>,
    ) -> Result<T> {
        let mut place = self.reader.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut server = match place.take() {
            Some(server) => server,
            None => {
                // Nobody reads its warnings, so a pipe for them could fill and stop it.
                let mut child = self
                    .git_without_hooks(WORDS[0])
                    .args(&WORDS[1..])
                    .stderr(Stdio::null())
                    .spawn()?;
                let output = child.stdout.take().ok_or_else(|| unexpected(WORDS[0], b""))?;
                Server { child, output: BufReader::new(output), requests: 0 }
            }
        };
        let sent =
            server.child.stdin.as_mut().map_or(Ok(()), |input| input.write_all(request.as_bytes()));
        match sent.and_then(|()| answer(&mut server.output)) {
            Ok(answer) => {
                server.requests += 1;
                *place = Some(server).filter(|server| server.requests < LIFETIME);
                Ok(answer)
            }
            Err(error) => {
                // Asking again, of a process of its own, brings out git's reason.
                self.git(WORDS[0]).args(&WORDS[1..]).input(request.into()).run()?;
                Err(Error::git(WORDS[0], error.to_string()))
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn missing(id: &ObjectId) -> Error {
    Error::git(
        "cat-file",
        format!("object {id} is missing or damaged; `treegate doctor` looks for the cause"),
    )
}

fn is_missing(answer: &[u8]) -> bool {
    answer.ends_with(b" missing") || answer.ends_with(b" ambiguous")
}

fn read_line(output: &mut BufReader<ChildStdout>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    output.read_until(b'\n', &mut line)?;
    line.pop().map(|_| line).ok_or(io::ErrorKind::UnexpectedEof.into())
}
