//! Running a user's command so that nothing it starts outlives it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios;

use super::reaper::{Control, Target};
use super::relay::Relay;
use super::system::Strays;
use super::terminal::CtrlC;
use super::{Log, Stream, Trace, lines};
use crate::cancel::CancelToken;
use crate::periodic::until_done;

/// No pipe holds more than this.
const PIPE_SIZE: usize = 16 << 20;

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// It exited with this status; 128 plus the signal's number if a signal ended it.
    Code(i32),
    /// It was stopped because its time was up.
    TimedOut,
    /// It was stopped because the run was cancelled.
    Cancelled,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Cancelled => f.write_str("was stopped"),
        }
    }
}

/// Where a command's input and output are.
#[derive(Clone, Copy)]
pub(crate) enum Streams<'a> {
    /// Treegate's own.
    Shared {
        /// Whether standard output is sent to standard error.
        to_stderr: bool,
        /// Where the output is kept as well.
        copy: Option<&'a Log<'a>>,
    },
    /// No input and no terminal; output goes to the log.
    Log(&'a Log<'a>),
    /// A terminal of its own, for a program that fills the screen. It gets every key, Ctrl-C too.
    Terminal { to_stderr: bool },
    /// No terminal; the output is handed to `read` in whole lines.
    Lines { input: BorrowedFd<'a>, read: &'a (dyn Fn(Stream, &str) + Sync) },
}

#[derive(Clone, Copy)]
pub(crate) struct Limits<'a> {
    pub timeout: Option<Duration>,
    pub cancel: &'a CancelToken,
    /// A lock that must stay held while any of the command's processes lives, even if treegate dies.
    pub lock: BorrowedFd<'a>,
    /// It is told what the command looks at.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux can trace"))]
    pub trace: Option<&'a Trace>,
}

pub(crate) struct Supervised<'a> {
    /// Hooks added to it run in the command's process, not in its reaper.
    pub command: Command,
    /// Who is asked to end when it is stopped.
    pub target: Target,
    /// True if the program is a sandbox's, which Ctrl-C would end with all that is inside.
    pub is_wrapper: bool,
    #[cfg(target_os = "linux")]
    pub listeners: Vec<super::Listener>,
    streams: Streams<'a>,
    limits: Limits<'a>,
    /// A byte written to the first asks the reaper to stop; either end's closing tells of a death.
    line: (UnixStream, UnixStream),
}

impl<'a> Supervised<'a> {
    pub fn new(argv: &[OsString], streams: Streams<'a>, limits: Limits<'a>) -> io::Result<Self> {
        let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = super::foreground(program);
        command.args(args);
        let line = UnixStream::pair()?;
        let control = match streams {
            Streams::Log(_) | Streams::Lines { .. } => Control::None,
            Streams::Shared { to_stderr, copy: Some(_) } if Relay::takes_keyboard(to_stderr) => {
                Control::Own
            }
            Streams::Terminal { to_stderr } if Relay::takes_keyboard(to_stderr) => Control::Own,
            Streams::Terminal { .. } => return Err(io::Error::other("it needs a terminal")),
            Streams::Shared { .. } => Control::Treegates,
        };
        super::reaper::install(&mut command, line.1.as_fd(), limits.lock, control);
        Ok(Self {
            command,
            target: Target::Command,
            is_wrapper: false,
            #[cfg(target_os = "linux")]
            listeners: limits.trace.and_then(Trace::listener).into_iter().collect(),
            streams,
            limits,
            line,
        })
    }

    pub fn run(self) -> io::Result<Exit> {
        let Self {
            mut command, target, is_wrapper, streams, limits, line: (line, far_end), ..
        } = self;
        #[cfg(target_os = "linux")]
        super::calls::listen(&mut command, self.listeners)?;
        let mut output = None;
        let mut relay = None;
        let mut sources = Vec::new();
        match streams {
            Streams::Shared { to_stderr, copy: Some(log) } => {
                relay =
                    Some(Relay::connect(&mut command, Some(log), to_stderr, CtrlC::AlsoTreegate)?);
            }
            Streams::Terminal { to_stderr } => {
                let ctrl_c = if is_wrapper { CtrlC::AllButLeader } else { CtrlC::Command };
                relay = Some(Relay::connect(&mut command, None, to_stderr, ctrl_c)?);
            }
            Streams::Shared { to_stderr: true, .. } => _ = command.stdout(io::stderr()),
            Streams::Shared { .. } => {}
            Streams::Log(log) => {
                let (reader, writer) = io::pipe()?;
                command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
                output = Some((log, reader));
            }
            Streams::Lines { input, read } => {
                let out = io::pipe()?;
                let errors = io::pipe()?;
                command.stdin(input.try_clone_to_owned()?).stdout(out.1).stderr(errors.1);
                sources = vec![(Stream::Output, out.0, read), (Stream::Error, errors.0, read)];
            }
        }
        // A worker that is stopped has no chance to take the terminal out of raw mode.
        let is_shared = matches!(streams, Streams::Shared { .. })
            && !relay.as_ref().is_some_and(Relay::has_keyboard);
        let terminal = is_shared.then(|| termios::tcgetattr(io::stdin()).ok()).flatten();
        let strays = Strays::of(&mut command);
        let (end, mut tell_of_end) = io::pipe()?;
        let child = command.spawn().map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", command.get_program().display()))
        })?;
        drop((command, far_end));
        let has_ended = &AtomicBool::new(false);
        let until_end = |pipe| UntilEnd { pipe, end: &end, left: PIPE_SIZE };
        std::thread::scope(|scope| {
            let drain =
                output.map(|(log, reader)| scope.spawn(move || log.drain(until_end(reader))));
            let relay = relay.map(|it| scope.spawn(move || it.run(has_ended, limits.cancel)));
            for (stream, source, read) in sources {
                scope.spawn(move || lines::read_all(until_end(source), |line| read(stream, line)));
            }
            let exit = wait(child, &line, limits, target);
            strays.end();
            has_ended.store(true, Ordering::SeqCst);
            let _ = tell_of_end.write_all(b"!");
            let _ = relay.map(|it| it.join());
            if let Streams::Shared { copy: Some(log), .. } = streams {
                let _ = log.finish();
            }
            if let Streams::Terminal { to_stderr } = streams
                && !matches!(exit, Ok(Exit::Code(0)))
            {
                super::relay::reset_screen(to_stderr);
            }
            terminal.inspect(super::terminal::restore);
            drain.map_or(Ok(()), |drain| drain.join().unwrap_or(Ok(()))).and(exit)
        })
    }
}

/// A command's output. It ends with the command, even if a process that got away still has the pipe.
struct UntilEnd<'a> {
    pipe: io::PipeReader,
    /// It can be read once the command has ended.
    end: &'a io::PipeReader,
    /// How much more is read once the command has ended.
    left: usize,
}

impl io::Read for UntilEnd<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut polled = [self.end, &self.pipe].map(|it| PollFd::new(it, PollFlags::IN));
            poll(&mut polled, None)?;
            let has_ended = !polled[0].revents().is_empty();
            // The pipe is looked at again, since the last output may have come just before the end.
            if poll(&mut polled[1..], Some(&Default::default()))? == 1 && self.left > 0 {
                let length = self.pipe.read(buffer)?;
                self.left = self.left.saturating_sub(if has_ended { length } else { 0 });
                return Ok(length);
            } else if has_ended {
                return Ok(0);
            }
        }
    }
}

fn wait(
    mut child: Child,
    mut line: &UnixStream,
    limits: Limits<'_>,
    target: Target,
) -> io::Result<Exit> {
    let mut stopped = None;
    let stop_if_need_be = |ended: &CancelToken| {
        let waited = ended.or(limits.cancel).pause(limits.timeout.unwrap_or(Duration::MAX));
        if !ended.is_cancelled() {
            stopped = Some(if waited.is_ok() { Exit::TimedOut } else { Exit::Cancelled });
            let _ = line.write_all(&[target as u8]);
        }
    };
    let status = until_done(stop_if_need_be, || child.wait())?;
    // Ctrl-C reaches the command too, which may end before the token has been looked at.
    let stopped = stopped.or(limits.cancel.is_cancelled().then_some(Exit::Cancelled));
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    Ok(stopped.unwrap_or(Exit::Code(code)))
}
