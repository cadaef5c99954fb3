//! A pseudo-terminal that stands in for the user's.
//!
//! The user's terminal is put in raw mode, and every key is passed on. What a key would have done to
//! treegate, it still does: it is suspended when the command is, and as a rule Ctrl-C interrupts it.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use rustix::process::{
    Pid, Signal, getpgid, getpgrp, kill_current_process_group, kill_process, kill_process_group,
};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio::stdin;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

pub(super) struct Terminal {
    master: OwnedFd,
    /// While this is open, the terminal is not hung up.
    slave: OwnedFd,
    real: BorrowedFd<'static>,
}

impl Terminal {
    pub fn open(real: BorrowedFd<'static>) -> io::Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC)?;
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master))?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        // On macOS this fails until the other end is open.
        rustix::io::ioctl_fionbio(&master, true)?;
        // From the background, the settings would be those of the shell's line editor.
        if is_in_foreground(real) {
            termios::tcsetattr(&slave, OptionalActions::Now, &termios::tcgetattr(real)?)?;
        }
        let terminal = Self { master, slave, real };
        terminal.follow_size();
        Ok(terminal)
    }

    /// Treegate's end, and the command's.
    pub fn ends(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        Ok((self.master.try_clone()?, self.slave.try_clone()?))
    }

    pub fn follow_size(&self) {
        let _ = termios::tcgetwinsize(self.real).map(|it| termios::tcsetwinsize(&self.master, it));
    }

    fn foreground(&self) -> Option<Pid> {
        termios::tcgetpgrp(&self.master).ok()
    }
}

/// Whom Ctrl-C interrupts, unless the command reads it as a key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CtrlC {
    AlsoTreegate,
    Command,
    /// The processes of the command, but for the first.
    AllButLeader,
}

/// Passes the user's keys on to a [`Terminal`]. Dropping it gives the real one back.
pub(super) struct Keyboard<'a> {
    terminal: &'a Terminal,
    ctrl_c: CtrlC,
    /// The command's process group. A shell among its processes makes others for its jobs.
    group: Option<Pid>,
    /// The real terminal's settings, while it is in raw mode.
    saved: Option<Termios>,
    /// Keys that the command has had no room for yet.
    pending: Vec<u8>,
    is_closed: bool,
}

impl<'a> Keyboard<'a> {
    /// The command must have started.
    pub fn new(terminal: &'a Terminal, ctrl_c: CtrlC) -> Self {
        let group = terminal.foreground();
        Self { terminal, ctrl_c, group, saved: None, pending: Vec::new(), is_closed: false }
    }

    /// To be called many times a second. Returns whether to wait for keys.
    pub fn tend(&mut self) -> bool {
        let is_suspended = |group: &Pid| super::is_suspended(group.as_raw_pid().unsigned_abs());
        if let Some(group) = self.group.filter(is_suspended) {
            self.give_back();
            let _ = kill_current_process_group(Signal::TSTP);
            // The signal may stop another thread first.
            std::thread::sleep(Duration::from_millis(100));
            let _ = kill_process_group(group, Signal::CONT);
        }
        if let Ok(written) = rustix::io::write(&self.terminal.master, &self.pending) {
            self.pending.drain(..written);
        }
        if self.is_closed || !is_in_foreground(stdin()) {
            return false;
        }
        if let Ok(mut settings) = termios::tcgetattr(stdin())
            && settings.local_modes.intersects(LocalModes::ICANON | LocalModes::ISIG)
        {
            self.saved.get_or_insert(settings.clone());
            settings.make_raw();
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &settings);
        }
        self.pending.is_empty()
    }

    pub fn read_keys(&mut self) {
        let mut keys = [0; 1024];
        match rustix::io::read(stdin(), &mut keys) {
            Ok(length @ 1..) => self.pending.extend(&keys[..length]),
            result => self.is_closed = !matches!(result, Err(Errno::INTR | Errno::AGAIN)),
        }
        let settings = termios::tcgetattr(&self.terminal.slave).ok();
        let key = settings
            .filter(|it| it.local_modes.contains(LocalModes::ISIG))
            .map(|it| it.special_codes[SpecialCodeIndex::VINTR]);
        if let Some(key) = key.filter(|it| self.pending.contains(it))
            && self.terminal.foreground() == self.group
        {
            self.interrupt(key);
        }
    }

    fn interrupt(&mut self, key: u8) {
        match (self.ctrl_c, self.group) {
            (CtrlC::AlsoTreegate, _) if termios::tcgetpgrp(stdin()) == Ok(getpgrp()) => {
                let _ = kill_current_process_group(Signal::INT);
            }
            (CtrlC::AllButLeader, Some(leader)) => {
                self.pending.retain(|it| *it != key);
                let number = |it: Pid| it.as_raw_pid().unsigned_abs();
                let is_led = |it: &Pid| {
                    super::ancestors_of(number(*it)).contains(&number(leader))
                        && getpgid(Some(*it)) == Ok(leader)
                };
                for member in super::system::all_processes().into_iter().filter(is_led) {
                    let _ = kill_process(member, Signal::INT);
                }
            }
            _ => {}
        }
    }

    fn give_back(&mut self) {
        self.saved.take().inspect(restore);
    }
}

impl Drop for Keyboard<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// Gives standard input its `settings` back. From the background, that would stop this process.
pub(super) fn restore(settings: &Termios) {
    if is_in_foreground(stdin()) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, settings);
    }
}

/// A terminal that does not control this process has no background for it to be in.
pub(super) fn is_in_foreground(terminal: BorrowedFd<'_>) -> bool {
    termios::tcgetpgrp(terminal).ok().is_none_or(|group| group == getpgrp())
}
