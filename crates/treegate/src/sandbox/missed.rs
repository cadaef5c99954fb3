//! Finding in a command's output the files, variables and ports that it wanted, and that the sandbox kept from it.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::config::Like;
use crate::exec::{Environment, Mounts};
use crate::fs;

const LACKS_A_FILE: &[&str] = &[
    "cannot find",
    "cannot open",
    "can't open",
    "does not exist",
    "enoent",
    "failed to read",
    "no such file",
    "not found",
    "not permitted",
    "permission denied",
];
const LACKS_A_VARIABLE: &[&str] = &[
    "keyerror",
    "missing",
    "not defined",
    "not set",
    "notpresent",
    "required",
    "unbound",
    "undefined",
    "unset",
];
const LACKS_A_SERVER: &[&str] = &[
    "can't connect",
    "can't reach",
    "cannot assign requested address",
    "connect call failed",
    "connection refused",
    "connection to server",
    "could not connect",
    "econnrefused",
    "failed to connect",
];
const LACKS_A_HOST: &[&str] = &["403", "blocked", "blocks"];

/// What a command had.
#[derive(Clone, Copy)]
pub(crate) struct Given<'a> {
    pub environment: &'a Environment,
    pub mounts: &'a Mounts,
    /// The ports at which it had a service, or one of the user's servers.
    pub served: &'a [u16],
}

#[derive(PartialEq)]
pub(crate) enum Missed {
    File(PathBuf),
    Variable(String),
    /// Nothing tells whether the user has a server there.
    Port(u16),
    /// A server that one of the presets for services could stand for.
    Database(Like),
}

/// The lines of `output` that may tell of such a thing. In JSON, a line can end in the two characters `\n`.
pub(crate) fn complaints(output: &str) -> impl Iterator<Item = &str> {
    let lines = output.lines().flat_map(|it| it.split("\\n")).filter(|it| it.len() < 2000);
    lines.filter(|line| {
        let lower = line.to_lowercase();
        [LACKS_A_FILE, LACKS_A_VARIABLE, LACKS_A_SERVER, LACKS_A_HOST]
            .iter()
            .any(|signs| says(&lower, signs))
    })
}

fn says(line: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| line.contains(sign))
}

impl Given<'_> {
    pub fn missed_in(&self, output: &str) -> Vec<Missed> {
        let mut all = Vec::new();
        for line in complaints(output) {
            let lower = line.to_lowercase();
            let mut found = Vec::new();
            if says(&lower, LACKS_A_FILE) {
                found.extend(self.hidden_in(line).map(Missed::File));
            }
            if says(&lower, LACKS_A_VARIABLE) {
                found.extend(self.withheld_in(line).map(|it| Missed::Variable(it.into())));
            }
            if says(&lower, LACKS_A_SERVER) {
                let port = local_port(&lower);
                let database = self.database_in(&lower, port).map(Missed::Database);
                found.extend(database.or(port.map(Missed::Port)));
            }
            for missed in found {
                if !all.contains(&missed) {
                    all.push(missed);
                }
            }
        }
        all
    }

    /// The variables that `text` mentions, that the user has, and that the command did not get.
    pub(super) fn withheld_in<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        words.filter(|it| {
            it.len() > 3 && std::env::var_os(it).is_some() && self.environment.get(it).is_none()
        })
    }

    /// The kind of database that a `line` about a failed connection names, unless the command was given one.
    fn database_in(&self, line: &str, port: Option<u16>) -> Option<Like> {
        let is_named = |like: &Like| {
            let usual = like.preset().port;
            let signs = match like {
                Like::Postgres => ["postgres", "pgsql", "psycopg"].as_slice(),
                Like::Redis => &["redis"],
                Like::Mysql => &["mysql", "mariadb"],
            };
            port.map_or(says(line, signs) || line.contains(&usual.to_string()), |it| it == usual)
        };
        Like::ALL.into_iter().find(is_named).filter(|it| !self.served.contains(&it.preset().port))
    }

    fn hidden_in(&self, line: &str) -> impl Iterator<Item = PathBuf> {
        let quotes = ['\'', '"', '`', '\\', '(', ')', '‘', '’'];
        // A path with a space in it stands between quotes or colons.
        let phrases = line.split(quotes).flat_map(|it| it.split(": "));
        let words = phrases.clone().chain(phrases.flat_map(|it| it.split(' ')));
        let words = words.map(|it| it.trim_end_matches([':', ',', '.']));
        let paths = words.filter(|it| ["/", "~/", "../"].iter().any(|start| it.starts_with(start)));
        let here = PathBuf::from(self.environment.get("PWD").cloned().unwrap_or_default());
        let is_own = |it: &Path| ["/dev", "/proc"].iter().any(|folder| it.starts_with(folder));
        // The folders on the way to what is shown are there.
        let is_on_the_way = |it: &Path| self.mounts.rules().any(|(path, _)| path.starts_with(it));
        paths.map(move |it| fs::resolve(it.as_ref(), &here)).filter(move |it| {
            it.exists() && self.mounts.hides(it) && !is_own(it) && !is_on_the_way(it)
        })
    }
}

fn local_port(line: &str) -> Option<u16> {
    let (_, rest) = ["localhost", "127.0.0.1", "::1"].iter().find_map(|it| line.split_once(it))?;
    let rest = rest.strip_prefix([':', '/']).or_else(|| Some(rest.split_once("port ")?.1))?;
    rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

impl Missed {
    /// What gives it. `readable` is the key for files.
    pub fn setting(&self, readable: &str) -> String {
        match self {
            Self::File(path) => {
                format!("`{readable} = [{}]`", toml::Value::from(path.to_string_lossy().as_ref()))
            }
            Self::Variable(name) => format!("`pass_env = [\"{name}\"]`"),
            Self::Database(like) => Self::Port(like.preset().port).setting(readable),
            Self::Port(port) => format!("`host_ports = [{port}]`"),
        }
    }
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::Database(like) => Self::Port(like.preset().port).fmt(f),
            Self::Port(port) => write!(f, "port {port}"),
        }
    }
}
