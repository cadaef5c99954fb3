//! Where an address leads.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Realm {
    Public,
    /// A home or company network, or a VPN.
    Private,
    /// This machine.
    Local,
    /// The link itself, where clouds hand out a machine's credentials.
    Link,
}

/// A public address of this machine's own counts as local, since a firewall does not guard it from within.
pub(super) fn realm_here(address: IpAddr) -> Realm {
    let is_own = || {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        interfaces.iter().any(|it| it.ip() == address.to_canonical() && !it.name.starts_with("lo"))
    };
    match realm(address) {
        Realm::Public if is_own() => Realm::Local,
        realm => realm,
    }
}

pub(super) fn realm(address: IpAddr) -> Realm {
    match address {
        IpAddr::V4(address) => realm_of_v4(address),
        IpAddr::V6(address) => realm_of_v6(address),
    }
}

fn realm_of_v4(address: Ipv4Addr) -> Realm {
    match address.octets() {
        [0 | 127, ..] => Realm::Local,
        // Azure and Alibaba have such services outside the usual range.
        [169, 254, ..] | [168, 63, 129, 16] | [100, 100, 100, 200] | [224..=255, ..] => Realm::Link,
        [100, 64..128, ..] | [192, 0, 0, _] => Realm::Private,
        _ if address.is_private() => Realm::Private,
        _ => Realm::Public,
    }
}

fn realm_of_v6(address: Ipv6Addr) -> Realm {
    let v4 = |high: u16, low: u16| realm_of_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // These carry an IPv4 address, and may be routed to it.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => v4(high, low),
        [0x2000..0x4000, ..] => Realm::Public,
        [0xfe80..0xfec0 | 0xff00..=0xffff, ..] | [0xfd00, 0xec2, ..] => Realm::Link,
        _ => Realm::Private,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_same_realm_in_every_form() {
        for (addresses, expected) in [
            ("127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1", Realm::Local),
            ("10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 fd12::1 64:ff9b::a00:1", Realm::Private),
            ("169.254.0.9 fe80::1 ::ffff:169.254.0.9 2002:a9fe:9:: 239.0.0.1", Realm::Link),
            ("203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.7", Realm::Public),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(realm(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
