//! A small process between treegate and a user's command.
//!
//! It ends all that the command has started, as far as `system` can find it, when the command exits, when
//! treegate asks, or when treegate dies. It is a fork of treegate that never execs, so the library
//! needs no helper program and changes nothing in its host process. The host may have threads, so
//! this code makes bare system calls only: no allocation, no lock, no panic.

#![allow(unsafe_code, reason = "forking and signal masks have no safe interface")]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, WaitOptions};
use rustix::stdio::stdin;

use super::system::{self, Family};

/// Which terminal a command is under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Control {
    Treegates,
    None,
    /// The one that is its standard input.
    Own,
}

/// How long processes get between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

/// Who gets the SIGTERM when treegate asks for a stop. It is the byte with which treegate asks.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Target {
    Command,
    /// The processes in the namespace that the command has made. The command itself would take
    /// them all with it at once.
    Namespace,
}

/// `line` and `lock` must stay open until the command is spawned.
pub(super) fn install(
    command: &mut Command,
    line: BorrowedFd<'_>,
    lock: BorrowedFd<'_>,
    control: Control,
) {
    let line = line.as_raw_fd();
    let lock = lock.as_raw_fd();
    // SAFETY: the hook makes only async-signal-safe system calls.
    unsafe { command.pre_exec(move || split(line, lock, control)) };
}

/// Returns in the process that goes on to exec the command, and never in the reaper.
fn split(line: RawFd, lock: RawFd, control: Control) -> io::Result<()> {
    if control == Control::Own {
        // The reaper leads the session. If the command did, the kernel would not let Ctrl-Z stop it.
        process::setsid().and_then(|_| process::ioctl_tiocsctty(stdin()))?;
    }
    system::adopt_orphans()?;
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: both sets are written before they are read. This process has one thread.
    let forked = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::fork()
    };
    if forked < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(command) = Pid::from_raw(forked) {
        let code = watch(command, line, lock);
        // SAFETY: ends the process without running the host's exit handlers.
        unsafe { libc::_exit(code) }
    }
    if control == Control::Own {
        // Signals are still blocked, so this does not stop a process that is in the background.
        process::setpgid(None, None)?;
        rustix::termios::tcsetpgrp(stdin(), process::getpid())?;
    }
    // SAFETY: `before` was filled above.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    if control == Control::None {
        process::setsid()?;
    }
    system::tie_to_reaper(control)
}

fn watch(command: Pid, line: RawFd, lock: RawFd) -> i32 {
    // Killing treegate by its group or by its name must leave the reaper to clear up.
    // A session, not just a group: else the command's exit could orphan treegate's group, which
    // has the kernel hang up on all of it if one member is suspended.
    let _ = process::setsid();
    let deaths = system::become_reaper([line, lock]);

    let mut code = None;
    let mut kill_at: Option<Instant> = None;
    let mut family = Family::of(command);
    let mut target = Target::Command;
    loop {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == command => {
                    code = status.exit_status().or(status.terminating_signal().map(|n| 128 + n));
                    kill_at.get_or_insert(Instant::now() + GRACE);
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                // What cannot be ended must not hold the step up for ever.
                Err(_) if family.lives() && kill_at.is_some_and(|it| it.elapsed() < GRACE) => break,
                Err(_) => return code.unwrap_or(1),
            }
        }
        if let Some(time) = kill_at {
            let is_time_up = Instant::now() >= time;
            if target == Target::Namespace && code.is_none() && !is_time_up {
                family.warn_namespace();
            } else {
                family.signal(is_time_up, code.is_none());
            }
        }
        let listening = if kill_at.is_some() { -1 } else { line };
        let mut fds =
            [deaths, listening].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        let mut buffer = [0u8; 1024];
        // SAFETY: the pointers and lengths describe the local arrays.
        unsafe {
            libc::poll(
                fds.as_mut_ptr(),
                2,
                if kill_at.is_some() || deaths < 0 { 10 } else { 10_000 },
            );
            libc::read(deaths, buffer.as_mut_ptr().cast(), buffer.len());
            if fds[1].revents != 0 {
                let asked = libc::read(line, buffer.as_mut_ptr().cast(), buffer.len()) > 0;
                if asked && buffer[0] == Target::Namespace as u8 {
                    target = Target::Namespace;
                }
                kill_at = Some(Instant::now() + if asked { GRACE } else { Duration::ZERO });
            }
        }
    }
}
