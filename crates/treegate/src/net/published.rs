//! Showing a command's ports on the user's loopback.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};

use super::{Entrance, Gateway, Reach, Route};

/// So many numbers after a port that is taken are tried, before the system is asked for any.
const NEIGHBOURS: u16 = 20;

/// The ports close when this is dropped.
pub(crate) struct Published {
    gateway: Gateway,
    entrance: Entrance,
    /// The ports behind the entrance that have been dealt with.
    known: BTreeSet<u16>,
}

impl Published {
    pub fn new(entrance: &Entrance) -> io::Result<Self> {
        let gateway = Gateway::for_own_loopback(Reach::default())?;
        Ok(Self { gateway, entrance: entrance.clone(), known: BTreeSet::new() })
    }

    /// The ports that the command has opened, and that are not shown yet.
    pub fn new_ports(&self) -> Vec<u16> {
        self.entrance.listening().difference(&self.known).copied().collect()
    }

    /// Returns the number that the command's `port` has on the user's loopback.
    pub fn publish(&mut self, port: u16) -> io::Result<u16> {
        self.known.insert(port);
        let mut near = port..=port.saturating_add(NEIGHBOURS);
        let listeners = near.find_map(|it| listen(it).ok()).map_or_else(|| listen(0), Ok)?;
        let mut number = port;
        for listener in listeners {
            number = listener.local_addr()?.port();
            let route =
                Route { entrance: self.entrance.clone(), port, is_used: Default::default() };
            self.gateway.forward(listener, route)?;
        }
        Ok(number)
    }
}

/// `localhost` can stand for either address, so a port is taken if it is taken on one of them.
fn listen(port: u16) -> io::Result<Vec<TcpListener>> {
    let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    match TcpListener::bind((IpAddr::from(Ipv6Addr::LOCALHOST), first.local_addr()?.port())) {
        Ok(second) => Ok(vec![first, second]),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        // The machine has no IPv6.
        Err(_) => Ok(vec![first]),
    }
}
