//! Finding and ending processes on Linux, where a reaper adopts every orphan and `/proc` lists them.
//! `portable.rs` has the same functions for other systems.

#![allow(
    unsafe_code,
    reason = "closing foreign descriptors and signal sets have no safe interface"
)]

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::path::Path;
use std::process::Command;

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::process::{self, Pid, Signal};

use super::reaper::Control;

/// Whether any process that can be seen has its current folder in `folder`.
pub(crate) fn stands_in(folder: &Path) -> bool {
    let processes = crate::fs::list("/proc".as_ref());
    processes.iter().any(|it| it.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(folder)))
}

/// Whether a process is stopped, as after Ctrl-Z.
pub(crate) fn is_suspended(pid: u32) -> bool {
    status(pid, "State:").is_some_and(|state| state.starts_with(['T', 't']))
}

pub(super) fn all_processes() -> Vec<Pid> {
    let mut all = Vec::new();
    for_each_number(c"/proc", |_, number, _| all.extend(Pid::from_raw(number)));
    all
}

pub(super) fn parent(pid: u32) -> Option<u32> {
    status(pid, "PPid:")?.parse().ok()
}

fn status(pid: u32, field: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
}

pub(super) fn may_have_open(pid: u32, file: &Path) -> bool {
    let open = crate::fs::list(format!("/proc/{pid}/fd").as_ref());
    open.iter().any(|it| it.read_link().is_ok_and(|path| path == file))
}

/// The processes that get away from a command's reaper. Here there are none.
pub(super) struct Strays;

impl Strays {
    pub fn of(_: &mut Command) -> Self {
        Self
    }

    pub fn end(self) {}
}

// The rest runs in the reaper, so it makes bare system calls only.

pub(super) fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

pub(super) fn tie_to_reaper(_: Control) -> io::Result<()> {
    Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Closes all descriptors but those to `keep`. Returns one that can be read when a child has ended.
pub(super) fn become_reaper(keep: [RawFd; 2]) -> RawFd {
    let _ = rustix::thread::set_name(c"tg-reaper");
    for_each_number(c"/proc/self/fd", |folder, fd, _| {
        if !keep.contains(&fd) && fd != folder.as_raw_fd() {
            // SAFETY: nothing in this process uses the host's descriptors again.
            unsafe { libc::close(fd) };
        }
    });
    let mut set = MaybeUninit::uninit();
    // SAFETY: the set is initialised before it is used.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        libc::signalfd(-1, set.as_ptr(), libc::SFD_NONBLOCK)
    }
}

/// A command and all that it has started. In the end each is a child of the reaper's.
pub(super) struct Family {
    command: Pid,
    warned: [i32; 256],
}

impl Family {
    pub fn of(command: Pid) -> Self {
        Self { command, warned: [0; 256] }
    }

    /// Whether any of it lives although the reaper has no child.
    pub fn lives(&self) -> bool {
        false
    }

    /// Asks each process to end, once, or else kills it. A child's id cannot be reused before it is
    /// reaped, so no stranger is ever hit.
    pub fn signal(&mut self, kill: bool, _command_lives: bool) {
        for_each_child(process::getpid(), |child| {
            if kill {
                let _ = process::kill_process(child, Signal::KILL);
            } else {
                self.warn(child);
            }
        });
    }

    /// Does for the command's namespace what `signal` does outside one. The command's child is the
    /// first process there, and adopts the orphans. The command is suspended meanwhile, since it
    /// would end the namespace as soon as its program had ended. It is killed once that is empty.
    pub fn warn_namespace(&mut self) {
        let _ = process::kill_process(self.command, Signal::STOP);
        let mut is_empty = true;
        for_each_child(self.command, |first| {
            for_each_child(first, |child| {
                is_empty = false;
                self.warn(child);
            });
        });
        if is_empty {
            let _ = process::kill_process(self.command, Signal::KILL);
        }
    }

    fn warn(&mut self, pid: Pid) {
        let number = pid.as_raw_nonzero().get();
        if let Some(place) = self.warned.iter_mut().find(|id| [0, number].contains(id))
            && std::mem::replace(place, number) == 0
        {
            let _ = process::kill_process(pid, Signal::TERM);
        }
    }
}

fn for_each_child(parent: Pid, mut visit: impl FnMut(Pid)) {
    for_each_number(c"/proc", |proc, number, name| {
        if parent_of(proc, name) == Some(parent.as_raw_nonzero().get())
            && let Some(child) = Pid::from_raw(number)
        {
            visit(child);
        }
    });
}

fn parent_of(proc: BorrowedFd<'_>, name: &CStr) -> Option<i32> {
    let folder = rustix::fs::openat(proc, name, OFlags::DIRECTORY, Mode::empty()).ok()?;
    let file = rustix::fs::openat(folder, c"stat", OFlags::RDONLY, Mode::empty()).ok()?;
    let mut buffer = [0; 256];
    let length = rustix::io::read(file, &mut buffer).ok()?;
    // "pid (name) state parent ...", where the name may hold anything.
    let after_name = buffer.get(..length)?.rsplit(|&byte| byte == b')').next()?;
    std::str::from_utf8(after_name).ok()?.split(' ').nth(2)?.parse().ok()
}

fn for_each_number(path: &CStr, mut visit: impl FnMut(BorrowedFd<'_>, i32, &CStr)) {
    use std::os::fd::AsFd;

    let Ok(folder) = rustix::fs::open(path, OFlags::DIRECTORY, Mode::empty()) else { return };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = entry.file_name().to_str().ok().and_then(|name| name.parse().ok()) {
            visit(folder.as_fd(), number, entry.file_name());
        }
    }
}
