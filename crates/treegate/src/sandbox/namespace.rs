//! Making sockets in the network of another process.
//!
//! A socket belongs to the network in which it was made. A short-lived fork of treegate joins that network, makes
//! sockets there and sends them back. So nothing of treegate's runs in the sandbox, and no program but
//! bubblewrap has to make a namespace.

#![allow(unsafe_code, reason = "namespaces are joined between fork and exec")]

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::sync::{Mutex, PoisonError};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::net::{Connection, Loopback, listening_in};
use crate::process::{self, descriptors};

/// The request `NS_GET_USERNS`.
const GET_OWNER: u32 = 0xb701;
const BACKLOG: i32 = 1024;
/// So many sockets are made at once, since each fork takes milliseconds.
const BATCH: usize = 8;

pub(super) struct Namespace {
    pid: i32,
    network: File,
    spare: Mutex<Vec<OwnedFd>>,
}

impl Namespace {
    pub fn of(pid: i32) -> io::Result<Self> {
        let network = File::open(format!("/proc/{pid}/ns/net"))?;
        Ok(Self { pid, network, spare: Mutex::default() })
    }

    /// It listens on every address there, since the loopback may not be up yet, and there is no other.
    pub fn listen(&self, port: u16) -> io::Result<TcpListener> {
        let (socket, has_both) = self.socket()?;
        let address: SocketAddr = match has_both {
            true => (Ipv6Addr::UNSPECIFIED, port).into(),
            false => (Ipv4Addr::UNSPECIFIED, port).into(),
        };
        rustix::net::bind(&socket, &address)?;
        rustix::net::listen(&socket, BACKLOG)?;
        Ok(socket.into())
    }

    /// Whether this user may join it.
    pub fn can_be_joined(&self) -> bool {
        self.socket().is_ok()
    }

    /// A new socket, and whether it is for IPv6 as well as IPv4.
    fn socket(&self) -> io::Result<(OwnedFd, bool)> {
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        if spare.is_empty() {
            *spare = sockets_in(&self.network)?;
        }
        let socket = spare.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
        let has_both = rustix::net::sockopt::set_ipv6_v6only(&socket, false).is_ok();
        Ok((socket, has_both))
    }
}

impl Loopback for Namespace {
    fn connect(&self, port: u16) -> io::Result<Connection> {
        let connect = |address: Ipv6Addr| {
            let (socket, has_both) = self.socket()?;
            let address: SocketAddr = match has_both {
                true => (address, port).into(),
                false => (Ipv4Addr::LOCALHOST, port).into(),
            };
            rustix::net::connect(&socket, &address)?;
            Ok::<_, io::Error>(Connection::Direct(socket.into()))
        };
        connect(Ipv4Addr::LOCALHOST.to_ipv6_mapped()).or_else(|_| connect(Ipv6Addr::LOCALHOST))
    }

    fn listening(&self) -> BTreeSet<u16> {
        let read = |name| std::fs::read_to_string(format!("/proc/{}/net/{name}", self.pid)).ok();
        listening_in(&["tcp", "tcp6"].into_iter().filter_map(read).collect::<String>())
    }
}

/// Only a process with one thread can join a user namespace.
fn sockets_in(network: &File) -> io::Result<Vec<OwnedFd>> {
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
        for _ in 0..BATCH {
            let socket = socket(AddressFamily::INET6).or_else(|_| socket(AddressFamily::INET))?;
            descriptors::send(&theirs, socket.as_fd())?;
        }
        // SAFETY: ends the fork without running the host's exit handlers. It has nothing to start.
        unsafe { libc::_exit(0) }
    };
    let mut fork = process::helper("/bin/sh");
    // SAFETY: the hook only makes system calls on data that was prepared before the fork.
    unsafe { fork.pre_exec(make) };
    fork.status()?;
    drop(fork);
    Ok((0..BATCH).map_while(|_| descriptors::receive(&ours)).collect())
}
