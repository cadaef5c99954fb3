//! Listening on the loopback of a command that bubblewrap starts.
//!
//! Bubblewrap tells which process has the new network, and waits until treegate listens there.

#![allow(unsafe_code, reason = "descriptors are passed on between fork and exec")]

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::io::FdFlags;
use rustix::process::{Pid, Signal};
use serde::Deserialize;

use super::namespace::Namespace;
use crate::net::Gateway;

/// Treegate's ends of the two pipes.
pub(super) struct Loopback {
    news: PipeReader,
    /// The command starts when this is closed.
    _go_ahead: PipeWriter,
}

/// Bubblewrap's ends of them.
pub(super) struct Pipes([OwnedFd; 2]);

#[derive(Deserialize)]
struct News {
    #[serde(rename = "child-pid")]
    first_process: i32,
}

pub(super) fn pipes() -> io::Result<(Loopback, Pipes)> {
    let (news, tells) = io::pipe()?;
    let (waits, _go_ahead) = io::pipe()?;
    Ok((Loopback { news, _go_ahead }, Pipes([tells.into(), waits.into()])))
}

impl Pipes {
    pub fn options(&self) -> [OsString; 4] {
        let [tells, waits] = self.0.each_ref().map(|it| it.as_raw_fd().to_string().into());
        ["--info-fd".into(), tells, "--block-fd".into(), waits]
    }

    /// They are closed here when the `command` is dropped.
    pub fn pass_to(self, command: &mut Command) {
        let keep_open = move || {
            Ok(self.0.iter().try_for_each(|it| rustix::io::fcntl_setfd(it, FdFlags::empty()))?)
        };
        // SAFETY: the hook only makes system calls on data that was prepared before the fork.
        unsafe { command.pre_exec(keep_open) };
    }
}

impl Loopback {
    /// Has the `gateway` serve its ports there, and lets the command start. If bubblewrap fails first, its
    /// own exit tells of that.
    pub fn open(self, gateway: &Gateway) -> io::Result<()> {
        let mut reader = serde_json::Deserializer::from_reader(io::BufReader::new(&self.news));
        let Ok(News { first_process }) = News::deserialize(&mut reader) else { return Ok(()) };
        let network = match Namespace::of(first_process) {
            Err(error) if has_ended(first_process, &error) => return Ok(()),
            network => network,
        };
        let serve = |network: Namespace| {
            gateway.ports().into_iter().try_for_each(|it| gateway.serve(network.listen(it)?))?;
            gateway.has_entered(Arc::new(network));
            Ok(())
        };
        network.and_then(serve).map_err(|error| {
            // It is still waiting, so the id is its own.
            let _ = Pid::from_raw(first_process).map(|it| rustix::process::kill_process(it, Signal::KILL));
            io::Error::other(format!(
                "its network cannot be joined to treegate's proxy ({error}); use a bubblewrap that is not setuid"
            ))
        })
    }
}

/// The namespaces of a process that is ending cannot be opened, and it has no command line any more.
fn has_ended(pid: i32, error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
        || !std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| !it.is_empty())
}
