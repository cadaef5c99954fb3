//! Keeping a command's output while it still goes where treegate's own does.
//!
//! Output that goes to a file or a pipe passes through a pipe. Output that goes to a terminal passes
//! through a pseudo-terminal, so that the command behaves as it would at the real one.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use bstr::ByteSlice;
use rustix::event::Timespec;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};

use super::Log;
use super::terminal::{CtrlC, Keyboard, Terminal, is_in_foreground};
use crate::cancel::CancelToken;

/// How long a wait lasts before it looks for a cancellation.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The most that a pipe with any room takes without blocking.
const PIECE: usize = 4096;

pub(super) struct Relay<'a> {
    log: Option<&'a Log<'a>>,
    ctrl_c: CtrlC,
    channels: Vec<Channel>,
    terminal: Option<Terminal>,
    has_keyboard: bool,
}

/// What the command writes to `from` is passed on to `to`.
struct Channel {
    from: OwnedFd,
    to: BorrowedFd<'static>,
}

impl<'a> Relay<'a> {
    /// Whether the command gets a terminal of its own, with the user's keys passed on to it.
    pub fn takes_keyboard(to_stderr: bool) -> bool {
        let streams = [stdin(), output(to_stderr), stderr()];
        streams.iter().all(IsTerminal::is_terminal)
    }

    /// With `to_stderr`, standard output goes on to standard error.
    pub fn connect(
        command: &mut Command,
        log: Option<&'a Log<'a>>,
        to_stderr: bool,
        ctrl_c: CtrlC,
    ) -> io::Result<Self> {
        let has_keyboard = Self::takes_keyboard(to_stderr);
        let mut relay = Self { log, ctrl_c, channels: Vec::new(), terminal: None, has_keyboard };
        let out = relay.channel(output(to_stderr))?;
        // Two channels to one place would lose the order of the lines.
        let place = |fd| rustix::fs::fstat(fd).ok().map(|it| (it.st_dev, it.st_ino));
        let is_one_place = has_keyboard || place(output(to_stderr)) == place(stderr());
        command.stderr(if is_one_place { out.try_clone()? } else { relay.channel(stderr())? });
        if has_keyboard {
            command.stdin(out.try_clone()?);
        }
        command.stdout(out);
        Ok(relay)
    }

    /// Returns the command's end of a new channel.
    fn channel(&mut self, to: BorrowedFd<'static>) -> io::Result<OwnedFd> {
        let (from, end) = if to.is_terminal() && self.terminal.is_none() {
            self.terminal.insert(Terminal::open(to)?).ends()?
        } else {
            io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?
        };
        self.channels.push(Channel { from, to });
        Ok(end)
    }

    /// Passes output on until the command `has_ended` and nothing more is waiting.
    pub fn run(mut self, has_ended: &AtomicBool, cancel: &CancelToken) {
        let mut keyboard = self
            .terminal
            .as_ref()
            .filter(|_| self.has_keyboard)
            .map(|it| Keyboard::new(it, self.ctrl_c));
        let mut buffer = vec![0; 1 << 16];
        while !self.channels.is_empty() {
            let is_last = has_ended.load(Ordering::SeqCst);
            self.terminal.iter().for_each(Terminal::follow_size);
            let wants_keys = !is_last && keyboard.as_mut().is_some_and(Keyboard::tend);
            let sources = self.channels.iter().map(|it| it.from.as_fd());
            let sources = sources.chain(wants_keys.then(stdin));
            let mut polled: Vec<_> =
                sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
            if poll(&mut polled, Some(&if is_last { Default::default() } else { TICK })) == Ok(0)
                && is_last
            {
                break;
            }
            let ready: Vec<_> = polled.iter().map(|it| !it.revents().is_empty()).collect();
            let mut ready = ready.into_iter();
            self.channels.retain(|channel| {
                ready.next() != Some(true) || channel.pass_on(&mut buffer, self.log, cancel)
            });
            if let (Some(keyboard), Some(true)) = (&mut keyboard, ready.next()) {
                keyboard.read_keys();
            }
        }
    }

    pub fn has_keyboard(&self) -> bool {
        self.has_keyboard
    }
}

impl Channel {
    /// Returns `false` once it is of no more use.
    fn pass_on(&self, buffer: &mut [u8], log: Option<&Log<'_>>, cancel: &CancelToken) -> bool {
        let bytes = match rustix::io::read(&self.from, &mut *buffer) {
            Ok(length @ 1..) => &buffer[..length],
            result => return matches!(result, Err(Errno::INTR | Errno::AGAIN)),
        };
        // A program that fills the screen would draw over the user's shell, and ask the terminal questions.
        if log.is_none() && !is_in_foreground(self.to) {
            return true;
        }
        // A full disk must not end the worker, whose output the user can see anyway.
        let _ = log.map(|log| match self.to.is_terminal() {
            true => log.append(&bytes.replace("\r\n", "\n")),
            false => log.append(bytes),
        });
        // When the reader has gone, closing the channel tells the command, as a pipe would.
        self.write(bytes, cancel) != Err(Errno::PIPE)
    }

    /// A reader that has stalled must not keep a run from being stopped.
    fn write(&self, mut bytes: &[u8], cancel: &CancelToken) -> Result<(), Errno> {
        while !bytes.is_empty() {
            if poll(&mut [PollFd::new(&self.to, PollFlags::OUT)], Some(&TICK)) == Ok(1) {
                match rustix::io::write(self.to, &bytes[..bytes.len().min(PIECE)]) {
                    Err(Errno::INTR | Errno::AGAIN) => {}
                    written => bytes = &bytes[written?..],
                }
            } else if cancel.is_cancelled() {
                break;
            }
        }
        Ok(())
    }
}

/// Takes back what a program that fills the screen has had no chance to: the second screen, reports of the
/// mouse, the focus and pastes, a new encoding of keys, a hidden cursor, and colours.
pub(super) fn reset_screen(to_stderr: bool) {
    let reset = b"\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[<u\x1b[>4m\x1b[?25h\x1b[m\r\n";
    let mut room = [PollFd::from_borrowed_fd(output(to_stderr), PollFlags::OUT)];
    if is_in_foreground(output(to_stderr)) && poll(&mut room, Some(&TICK)) == Ok(1) {
        let _ = rustix::io::write(output(to_stderr), reset);
    }
}

fn output(to_stderr: bool) -> BorrowedFd<'static> {
    if to_stderr { stderr() } else { stdout() }
}
