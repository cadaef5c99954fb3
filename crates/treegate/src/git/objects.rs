//! Reading objects and writing trees through two git processes that stay running, because a
//! step asks dozens of small questions and a new process for each would cost more than the answers.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Mutex, PoisonError};

use bstr::ByteSlice;

use super::Repo;
use super::command::{parse_id, unexpected};
use crate::error::{Error, Result};
use crate::ids::{ObjectId, TreeId};

/// Git frees neither the objects that it parses nor the entries that it is sent, so a server is
/// replaced after this much work: one for each request, and one for each kilobyte in it.
const LIFETIME: usize = 5000;

#[derive(Default)]
pub(super) struct Servers {
    reader: Mutex<Option<Server>>,
    tree_writer: Mutex<Option<Server>>,
}

struct Server {
    child: Child,
    output: BufReader<ChildStdout>,
    work: usize,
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

    pub fn size_of(&self, id: &ObjectId) -> Result<Option<u64>> {
        let answer = self.read(format!("info {id}\n"), read_line)?;
        Ok(answer.rsplit_str(" ").next().and_then(|size| size.to_str().ok()?.parse().ok()))
    }

    /// A whole object, in memory: for trees, commits and links.
    pub fn contents(&self, id: &ObjectId) -> Result<Vec<u8>> {
        let contents = self.read(format!("contents {id}\n"), |output| {
            let header = read_line(output)?;
            let size = header.rsplit_str(" ").next().and_then(|size| size.to_str().ok());
            let Some(size) = size.and_then(|size| size.parse::<usize>().ok()) else {
                return Ok(None);
            };
            let mut contents = vec![0; size + 1];
            output.read_exact(&mut contents)?;
            contents.pop();
            Ok(Some(contents))
        })?;
        contents.ok_or_else(|| Error::git("cat-file", format!("object {id} is missing")))
    }

    /// `listing` is in the form of `ls-tree -z`.
    pub(super) fn make_tree(&self, mut listing: Vec<u8>) -> Result<TreeId> {
        listing.push(0);
        // `--missing`, because a partial clone lacks most blobs.
        let words = ["mktree", "-z", "--missing", "--batch"];
        let line = self.exchange(&self.servers.tree_writer, &words, &listing, read_line)?;
        parse_id("mktree", &line).map(TreeId)
    }

    fn read<T>(
        &self,
        request: String,
        answer: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<T>,
    ) -> Result<T> {
        let words = ["cat-file", "--batch-command"];
        self.exchange(&self.servers.reader, &words, request.as_bytes(), answer)
    }

    fn exchange<T>(
        &self,
        place: &Mutex<Option<Server>>,
        words: &[&str],
        request: &[u8],
        answer: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<T>,
    ) -> Result<T> {
        let mut place = place.lock().unwrap_or_else(PoisonError::into_inner);
        let mut server = match place.take() {
            Some(server) => server,
            None => {
                // Nobody reads its warnings, so a pipe for them could fill and stop it.
                let mut child =
                    self.git(words[0]).args(&words[1..]).stderr(Stdio::null()).spawn()?;
                let output = child.stdout.take().ok_or_else(|| unexpected(words[0], b""))?;
                Server { child, output: BufReader::new(output), work: 0 }
            }
        };
        let sent = server.child.stdin.as_mut().map_or(Ok(()), |input| input.write_all(request));
        match sent.and_then(|()| answer(&mut server.output)) {
            Ok(answer) => {
                server.work += 1 + request.len() / 1000;
                *place = Some(server).filter(|server| server.work < LIFETIME);
                Ok(answer)
            }
            Err(error) => {
                // Asking again, of a process of its own, brings out git's reason.
                self.git(words[0]).args(&words[1..]).input(request.to_vec()).run()?;
                Err(Error::git(words[0], error.to_string()))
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

fn is_missing(answer: &[u8]) -> bool {
    answer.ends_with(b" missing") || answer.ends_with(b" ambiguous")
}

fn read_line(output: &mut BufReader<ChildStdout>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    output.read_until(b'\n', &mut line)?;
    line.pop().map(|_| line).ok_or(io::ErrorKind::UnexpectedEof.into())
}
