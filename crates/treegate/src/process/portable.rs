//! Finding and ending processes without Linux's subreapers and `/proc`.
//!
//! The reaper ends the command's process group. Treegate then ends whatever has left that group and
//! still has the command's mark in its environment. A process that has shed both gets away.

#![allow(unsafe_code, reason = "closing foreign descriptors has no safe interface")]

use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Signal};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::reaper::Control;
use crate::ids::RunId;

fn table(which: ProcessesToUpdate<'_>, what: ProcessRefreshKind) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(which, true, what.without_tasks());
    system
}

fn look_at<T>(pid: u32, read: impl Fn(&sysinfo::Process) -> T) -> Option<T> {
    let pid = sysinfo::Pid::from_u32(pid);
    table(ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::nothing()).process(pid).map(read)
}

/// Whether any process that can be seen has its current folder in `folder`.
pub(crate) fn stands_in(folder: &Path) -> bool {
    let all =
        table(ProcessesToUpdate::All, ProcessRefreshKind::nothing().with_cwd(UpdateKind::Always));
    all.processes().values().any(|it| it.cwd().is_some_and(|cwd| cwd.starts_with(folder)))
}

/// Whether a process is stopped, as after Ctrl-Z.
pub(crate) fn is_suspended(pid: u32) -> bool {
    matches!(look_at(pid, |it| it.status()), Some(ProcessStatus::Stop | ProcessStatus::Tracing))
}

pub(super) fn all_processes() -> Vec<Pid> {
    let mut system = System::new();
    system.refresh_processes(ProcessesToUpdate::All, true);
    system.processes().keys().filter_map(|it| Pid::from_raw(it.as_u32().cast_signed())).collect()
}

pub(super) fn parent(pid: u32) -> Option<u32> {
    look_at(pid, |it| it.parent())?.map(|it| it.as_u32())
}

/// Nothing tells which files a process has open.
pub(super) fn may_have_open(_pid: u32, _file: &Path) -> bool {
    true
}

/// The processes that get away from a command's reaper.
pub(super) struct Strays {
    mark: OsString,
}

impl Strays {
    /// Each command's mark has another name, so that one inside another has both.
    pub fn of(command: &mut Command) -> Self {
        let name = format!("TREEGATE_MARK_{}", RunId::random());
        command.env(&name, "1");
        Self { mark: format!("{name}=1").into() }
    }

    /// It looks again after each kill, since one of them may just have started another.
    pub fn end(self) {
        for _ in 0..100 {
            let what = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
            let all = table(ProcessesToUpdate::All, what);
            let marked = all.processes().values().filter(|it| it.environ().contains(&self.mark));
            if marked.filter(|it| it.kill()).count() == 0 {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

// The rest runs in the reaper, so it makes bare system calls only.

pub(super) fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Gives the command a group of its own, unless it would then lose treegate's terminal.
pub(super) fn tie_to_reaper(control: Control) -> io::Result<()> {
    let has_terminal = || rustix::fs::open(c"/dev/tty", OFlags::RDONLY, Mode::empty()).is_ok();
    if control == Control::Treegates && !has_terminal() {
        process::setpgid(None, None)?;
    }
    Ok(())
}

/// Closes all descriptors but those to `keep`. None tells of a child's end, so it returns -1.
pub(super) fn become_reaper(keep: [RawFd; 2]) -> RawFd {
    // Nothing lists them. The lowest free one is always given out, so none is far beyond the others.
    let mut fd = 0;
    let mut last_open = 0;
    while fd < last_open + 1024 {
        // SAFETY: nothing in this process uses the host's descriptors again.
        if keep.contains(&fd) || unsafe { libc::close(fd) } == 0 {
            last_open = fd;
        }
        fd += 1;
    }
    -1
}

/// A command and its process group. A group's id cannot be reused while the group has a member.
pub(super) struct Family {
    command: Pid,
    is_warned: bool,
}

impl Family {
    pub fn of(command: Pid) -> Self {
        Self { command, is_warned: false }
    }

    /// Whether any of it lives although the reaper has no child.
    pub fn lives(&self) -> bool {
        process::test_kill_process_group(self.command).is_ok()
    }

    /// Only Linux has namespaces.
    pub fn warn_namespace(&mut self) {
        self.signal(false, true);
    }

    /// Asks each process to end, once, or else kills it.
    pub fn signal(&mut self, kill: bool, command_lives: bool) {
        if kill || !std::mem::replace(&mut self.is_warned, true) {
            let signal = if kill { Signal::KILL } else { Signal::TERM };
            if process::kill_process_group(self.command, signal).is_err() && command_lives {
                let _ = process::kill_process(self.command, signal);
            }
        }
    }
}
