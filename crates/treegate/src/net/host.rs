//! Hosts as a command asks for them, and as the settings allow them.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::LazyLock;

use hyper::Uri;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::address::{Realm, realm};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Host {
    /// It is in lower case, and has no dot at its end.
    Name(String),
    Address(IpAddr),
}

/// What a command connects to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Destination {
    pub(super) host: Host,
    pub(super) port: u16,
}

/// One entry of `hosts`: a name, an address, `*.NAME` or `*`. It can end in `:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct HostPattern {
    hosts: Which,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Which {
    Any,
    Beneath(String),
    One(Host),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            !label.is_empty() && !label.starts_with('-') && label.bytes().all(is_plain)
        };
        (name.len() <= 253 && name.split('.').all(is_label)).then_some(Self::Name(name))
    }

    /// Whether programs take it for their own loopback, and so pass the proxy by.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => {
                address.is_unspecified() || ["127.0.0.1", "::1"].contains(&&*address.to_string())
            }
        }
    }
}

impl Destination {
    /// Without a scheme, the address must have a port.
    pub(super) fn of(address: &Uri) -> Option<Self> {
        let usual = match address.scheme_str() {
            Some("http") => Some(80),
            Some("https") => Some(443),
            _ => None,
        };
        Some(Self { host: Host::parse(address.host()?)?, port: address.port_u16().or(usual)? })
    }

    /// Where each web address in `text` leads.
    pub fn all_in(text: &str) -> Vec<Self> {
        static ADDRESS: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"(?-u)https?://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d+)?").ok());
        if !text.contains("://") {
            return Vec::new();
        }
        let text = without_passwords(text.as_bytes());
        let found = ADDRESS.iter().flat_map(|it| it.find_iter(&text));
        found.filter_map(|it| Self::of(&Uri::try_from(it.as_bytes()).ok()?)).collect()
    }

    /// The same for a package manager's settings. An address such as that of an author's page is left out.
    pub fn registries_in(settings: &str) -> Vec<Self> {
        let names_one = |line: &&str| {
            let key = line.split("http").next().unwrap_or_default().to_ascii_lowercase();
            let words: Vec<_> = key
                .split(|it: char| !it.is_ascii_alphabetic())
                .filter(|it| !it.is_empty())
                .collect();
            // An item of a list has no key.
            matches!(words[..], [] | ["url" | "sparse"])
                || ["<url>", "channel", "find-links", "goproxy", "index", "mirror", "registry"]
                    .iter()
                    .any(|it| key.contains(it))
        };
        let lines = settings.lines().filter(|it| !it.trim_start().starts_with(['#', ';']));
        // Maven's own settings have this mirror, in order to block plain HTTP.
        let lines = lines.filter(|it| !it.contains("//0.0.0.0/"));
        lines.filter(names_one).flat_map(Self::all_in).collect()
    }
}

/// `text` with no user name, password or token in any of its web addresses.
pub(crate) fn without_passwords(text: &[u8]) -> Cow<'_, [u8]> {
    static LOGIN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?i-u)((?:https?|ftps?|socks\w*)://)[^/\s"'<>]*@"#).ok());
    match text.contains(&b'@').then(|| LOGIN.as_ref()).flatten() {
        Some(login) => login.replace_all(text, &b"$1"[..]),
        None => text.into(),
    }
}

impl HostPattern {
    pub const ANY: Self = Self { hosts: Which::Any, port: None };

    /// One host at any port.
    pub(super) fn of(host: Host) -> Self {
        Self { hosts: Which::One(host), port: None }
    }

    /// It is `None` for an address and for `localhost`, which only the user can give.
    pub fn of_name(destination: Destination) -> Option<Self> {
        let is_name = matches!(destination.host, Host::Name(_)) && !destination.host.is_localhost();
        is_name.then(|| destination.into())
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        let has_host = match (&self.hosts, &destination.host) {
            (Which::Any, _) => true,
            (Which::One(own), host) => own == host,
            (Which::Beneath(parent), Host::Name(name)) => {
                name.strip_suffix(parent).is_some_and(|start| start.ends_with('.'))
            }
            (Which::Beneath(_), Host::Address(_)) => false,
        };
        has_host && self.port.is_none_or(|port| port == destination.port)
    }

    /// Whether it matches the one host that `entry` names, at some port.
    pub fn covers(&self, entry: &Self) -> bool {
        let Which::One(host) = &entry.hosts else { return self == entry };
        self.matches(&Destination {
            host: host.clone(),
            port: entry.port.or(self.port).unwrap_or(0),
        })
    }

    /// Whether it has no `*`.
    pub(super) fn is_exact(&self) -> bool {
        matches!(self.hosts, Which::One(_))
    }

    /// The port, if it names one on the user's loopback.
    pub fn local_port(&self) -> Option<u16> {
        self.port.filter(|_| matches!(&self.hosts, Which::One(host) if host.is_localhost()))
    }

    /// Whether it is this machine or its link. No hint suggests allowing that.
    pub fn is_near(&self) -> bool {
        match &self.hosts {
            Which::One(Host::Address(it)) => matches!(realm(*it), Realm::Local | Realm::Link),
            Which::One(host) => host.is_localhost(),
            Which::Any | Which::Beneath(_) => false,
        }
    }
}

impl From<Destination> for HostPattern {
    fn from(Destination { host, port }: Destination) -> Self {
        Self { hosts: Which::One(host), port: Some(port) }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "`{}` is no host; write a name such as docs.rs or *.example.com, with no scheme and no path",
                text.escape_debug()
            )
        };
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|it| *it != 0).ok_or_else(wrong)?))
            }
            _ => (text, None),
        };
        let hosts = match (host, host.strip_prefix("*.").map(Host::parse)) {
            ("*", _) => Which::Any,
            (_, Some(Some(Host::Name(parent)))) => Which::Beneath(parent),
            _ => Which::One(Host::parse(host).ok_or_else(wrong)?),
        };
        if port.is_none() && matches!(&hosts, Which::One(host) if host.is_localhost()) {
            return Err(format!(
                "`{text}` needs a port, as in localhost:5432; or list the port in `host_ports` under [sandbox]"
            ));
        }
        Ok(Self { hosts, port })
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Which::Any => f.write_str("*")?,
            Which::Beneath(parent) => write!(f, "*.{parent}")?,
            Which::One(host) => write!(f, "{host}")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_labels_and_its_own_port() {
        for (pattern, address, is_match) in [
            ("docs.rs", "https://DOCS.rs./x", true),
            ("docs.rs", "http://user:pw@docs.rs:81", true),
            ("docs.rs", "https://docs.rs@other.test", false),
            ("docs.rs", "https://www.docs.rs", false),
            ("docs.rs:443", "http://docs.rs", false),
            ("*.example.com", "https://a.b.example.com", true),
            ("*.example.com", "https://example.com", false),
            ("*.example.com", "https://notexample.com", false),
            ("[fd00::1]:80", "http://[fd00:0::1]/", true),
            ("*", "http://203.0.113.7", true),
        ] {
            let parsed: HostPattern = pattern.parse().unwrap();
            assert_eq!(parsed.to_string(), pattern);
            assert_eq!(parsed.matches(&Destination::all_in(address)[0]), is_match, "{address}");
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in
            ["", "https://docs.rs", "docs.rs/x", "a b", "*x.com", "a.*", "a:0", "-a", "localhost"]
        {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
