//! Running a user's command so that nothing it starts outlives it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios;

use super::Log;
use crate::cancel::CancelToken;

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
    Inherit,
    /// Treegate's own, with standard output sent to standard error.
    Stderr,
    /// No input and no terminal; output goes to the log.
    Log(&'a Log<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct Limits<'a> {
    pub timeout: Option<Duration>,
    pub cancel: &'a CancelToken,
    /// A lock that must stay held while any of the command's processes lives, even if treegate dies.
    pub lock: BorrowedFd<'a>,
}

pub(crate) struct Supervised<'a> {
    /// Hooks added to it run in the command's process, not in its reaper.
    pub command: Command,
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
        let detached = matches!(streams, Streams::Log(_));
        #[cfg(target_os = "linux")]
        super::reaper::install(&mut command, line.1.as_fd(), limits.lock, detached);
        #[cfg(not(target_os = "linux"))]
        let _ = limits.lock;
        if detached && cfg!(not(target_os = "linux")) {
            command.process_group(0);
        }
        Ok(Self { command, streams, limits, line })
    }

    pub fn run(self) -> io::Result<Exit> {
        let Self { mut command, streams, limits, line: (line, far_end) } = self;
        let mut output = None;
        match streams {
            Streams::Inherit => {}
            Streams::Stderr => _ = command.stdout(io::stderr()),
            Streams::Log(log) => {
                let (reader, writer) = io::pipe()?;
                command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
                output = Some((log, reader));
            }
        }
        // A worker that is stopped has no chance to take the terminal out of raw mode.
        let terminal = output.is_none().then(|| termios::tcgetattr(io::stdin()).ok()).flatten();
        let child = command.spawn().map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", command.get_program().display()))
        })?;
        drop(command);
        // Without a reaper to hold the far end, its closing would tell of nothing.
        let _kept = cfg!(not(target_os = "linux")).then_some(far_end);
        std::thread::scope(|scope| {
            let drain = output.map(|(log, reader)| scope.spawn(move || log.drain(reader)));
            let exit = wait(child, &line, limits);
            // From the background, setting it would stop this process.
            if let Some(settings) = terminal
                && termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp())
            {
                let _ = termios::tcsetattr(io::stdin(), termios::OptionalActions::Now, &settings);
            }
            drain.map_or(Ok(()), |drain| drain.join().unwrap_or(Ok(()))).and(exit)
        })
    }
}

fn wait(mut child: Child, mut line: &UnixStream, limits: Limits<'_>) -> io::Result<Exit> {
    let started = Instant::now();
    let tick = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    let stopped = loop {
        let closed = poll(&mut [PollFd::new(&line.as_fd(), PollFlags::IN)], Some(&tick)) == Ok(1);
        if limits.cancel.is_cancelled() {
            break Some(Exit::Cancelled);
        } else if closed || child.try_wait()?.is_some() {
            break None;
        } else if limits.timeout.is_some_and(|timeout| started.elapsed() > timeout) {
            break Some(Exit::TimedOut);
        }
    };
    if stopped.is_some() {
        let _ = line.write_all(b"stop");
    }
    #[cfg(not(target_os = "linux"))]
    {
        use rustix::process::{Pid, Signal, kill_process_group};
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.kill();
    }
    let status = child.wait()?;
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    Ok(stopped.unwrap_or(Exit::Code(code)))
}
