//! Listening on the loopback of a command that bubblewrap starts.
//!
//! Bubblewrap tells which process has the new network, and waits. A short-lived fork of treegate joins that
//! network, makes sockets there and sends them back. So nothing of treegate's runs in the sandbox, and no
//! program but bubblewrap has to make a namespace.

#![allow(
    unsafe_code,
    reason = "descriptors are passed on, and namespaces joined, between fork and exec"
)]

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::FdFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::Deserialize;

use crate::net::Gateway;
use crate::process::{self, descriptors};

/// The request `NS_GET_USERNS`.
const GET_OWNER: u32 = 0xb701;
const BACKLOG: i32 = 1024;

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
        let network = match File::open(format!("/proc/{first_process}/ns/net")) {
            Err(error) if has_ended(first_process, &error) => return Ok(()),
            network => network,
        };
        let listen =
            |port| gateway.serve(listen_in(network.as_ref().map_err(|it| it.kind())?, port)?);
        gateway.ports().into_iter().try_for_each(listen).map_err(|error| {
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

/// It listens on every address there, since the loopback may not be up yet, and there is no other.
fn listen_in(network: &File, port: u16) -> io::Result<std::net::TcpListener> {
    let socket = socket_in(network)?;
    let address: SocketAddr = match rustix::net::sockopt::set_ipv6_v6only(&socket, false) {
        Ok(()) => (Ipv6Addr::UNSPECIFIED, port).into(),
        Err(_) => (Ipv4Addr::UNSPECIFIED, port).into(),
    };
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

/// A socket belongs to the network in which it was made. Only a process with one thread can join a user namespace.
fn socket_in(network: &File) -> io::Result<OwnedFd> {
    // SAFETY: this request takes no argument.
    let owner = unsafe { libc::ioctl(network.as_raw_fd(), GET_OWNER as _) };
    // SAFETY: the kernel has just opened this descriptor for us.
    let owner = (owner >= 0).then(|| unsafe { OwnedFd::from_raw_fd(owner) });
    let network = network.try_clone()?;
    let (ours, theirs) = UnixStream::pair()?;
    let make = move || {
        // Root's bubblewrap makes no user namespace, and one cannot join one's own.
        let _ = owner
            .as_ref()
            .map(|it| move_into_link_name_space(it.as_fd(), Some(LinkNameSpaceType::User)));
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        let socket = |family| {
            rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
        };
        let socket = socket(AddressFamily::INET6).or_else(|_| socket(AddressFamily::INET))?;
        descriptors::send(&theirs, socket.as_fd())?;
        // SAFETY: ends the fork without running the host's exit handlers. It has nothing to start.
        unsafe { libc::_exit(0) }
    };
    let mut fork = process::helper("/bin/sh");
    // SAFETY: the hook only makes system calls on data that was prepared before the fork.
    unsafe { fork.pre_exec(make) };
    fork.status()?;
    drop(fork);
    descriptors::receive(&ours).ok_or(io::ErrorKind::UnexpectedEof.into())
}
