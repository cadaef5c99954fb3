//! What one command may connect to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::address::{Realm, realm_here};
use super::host::{Destination, Host, HostPattern};
use super::inside::{Entrance, Route};

#[derive(Clone, Default)]
pub(crate) struct Reach {
    /// The ports of the user's loopback that appear on its own.
    pub ports: BTreeSet<u16>,
    /// It is `None` if the command gets no proxy.
    pub hosts: Option<Hosts>,
    /// The ports of its services. These never lead to the user's loopback.
    pub services: BTreeMap<u16, Route>,
    /// It is opened to the command's own loopback.
    pub entrance: Option<Entrance>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Hosts {
    /// A name among these must lead to a public address, or to one that is listed too.
    pub listed: Vec<HostPattern>,
    /// The model's provider, the registries and the user's mirrors. A company's network may well have these inside it.
    pub given: Vec<HostPattern>,
    /// The address of a proxy to go through, in place of any that the user's variables name.
    pub proxy: Option<String>,
}

impl Reach {
    /// A port of the user's loopback that is among the `hosts` counts as one of the `ports`.
    pub fn new(ports: impl IntoIterator<Item = u16>, hosts: Option<Hosts>) -> Self {
        let local = hosts.iter().flat_map(Hosts::all).filter_map(HostPattern::local_port);
        Self { ports: ports.into_iter().chain(local).collect(), hosts, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
            && self.hosts.is_none()
            && self.services.is_empty()
            && self.entrance.is_none()
    }
}

impl Hosts {
    pub fn all(&self) -> impl Iterator<Item = &HostPattern> {
        self.listed.iter().chain(&self.given)
    }

    /// Whether the name may be looked up. The lookup itself tells it to whoever owns the domain.
    pub fn has(&self, destination: &Destination) -> bool {
        self.all().any(|it| it.matches(destination))
    }

    pub fn has_any(&self) -> bool {
        self.listed.contains(&HostPattern::ANY)
    }

    /// Whether a `destination` that it [`has`](Self::has) may be reached at this `address`.
    pub(super) fn admits(&self, destination: &Destination, address: IpAddr) -> bool {
        let by_address =
            Destination { host: Host::Address(address.to_canonical()), port: destination.port };
        let is_given = || self.given.iter().any(|it| it.is_exact() && it.matches(destination));
        match realm_here(address) {
            Realm::Public => true,
            _ if self.all().any(|it| it.is_exact() && it.matches(&by_address)) => true,
            Realm::Private | Realm::Local => is_given(),
            Realm::Link => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_is_not_public_must_have_been_given() {
        let parse = |all: &[&str]| all.iter().map(|it| it.parse().unwrap()).collect();
        let hosts = Hosts {
            listed: parse(&["*", "wiki.test", "10.0.0.2:443"]),
            given: parse(&["mirror.test:443", "*.model.test"]),
            proxy: None,
        };
        for (url, address, is_admitted) in [
            ("https://any.test", "203.0.113.7", true),
            ("https://any.test", "127.0.0.1", false),
            ("https://wiki.test", "10.0.0.1", false),
            ("https://wiki.test", "10.0.0.2", true),
            ("http://wiki.test", "10.0.0.2", false),
            ("https://mirror.test", "10.0.0.1", true),
            ("http://mirror.test", "10.0.0.1", false),
            ("https://mirror.test", "169.254.0.9", false),
            ("https://a.model.test", "10.0.0.1", false),
        ] {
            let destination = &Destination::all_in(url)[0];
            let admitted = hosts.admits(destination, address.parse().unwrap());
            assert_eq!(admitted, is_admitted, "{url} at {address}");
        }
    }
}
