//! Reading what one start of an agent prints, and writing what it is to be told meanwhile.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{SyncSender, sync_channel};

use crate::agent::{Agent, Errand, Transcript};
use crate::process::Stream;
use crate::run::narrator::Narrator;
use crate::sandbox;

const MAX_COMPLAINT_BYTES: usize = 256 << 10;
/// An agent that leaves more lines than this unread is told no more.
const MAX_UNREAD: usize = 10_000;

pub(super) struct Listener<'a> {
    agent: &'a Agent,
    pub heard: Transcript,
    narrator: Narrator<'a>,
    /// The lines that may tell what a confined agent has missed. It is `None` for any other.
    pub complaints: Option<String>,
    /// The agent's input, while that is open.
    input: Option<SyncSender<String>>,
}

impl<'a> Listener<'a> {
    pub fn new(
        agent: &'a Agent,
        heard: Transcript,
        narrator: Narrator<'a>,
        is_confined: bool,
    ) -> Self {
        Self { agent, heard, narrator, complaints: is_confined.then(String::new), input: None }
    }

    /// Returns the agent's end of its input.
    pub fn open_line(&mut self, errand: Errand) -> io::Result<OwnedFd> {
        let (reader, mut writer) = io::pipe()?;
        let (input, lines) = sync_channel::<String>(MAX_UNREAD);
        // An agent may print much before it reads again, so the thread that reads must never wait for it.
        std::thread::spawn(move || {
            lines.into_iter().try_for_each(|it| writer.write_all(it.as_bytes()))
        });
        self.input = Some(input);
        self.heard.open_line(errand);
        self.flush();
        Ok(reader.into())
    }

    pub fn read(&mut self, stream: Stream, lines: &str) {
        if let Some(noted) = &mut self.complaints
            && self.agent.shows_commands_on(stream)
            && noted.len() < MAX_COMPLAINT_BYTES
        {
            noted.extend(sandbox::complaints(lines).flat_map(|line| [line, "\n"]));
        }
        self.narrator.tell(&self.heard.read(stream, lines));
        self.flush();
    }

    pub fn flush(&mut self) {
        for line in self.heard.take_outgoing() {
            self.input.take_if(|it| it.try_send(line).is_err());
        }
        self.input.take_if(|_| !self.heard.is_line_open());
    }
}
