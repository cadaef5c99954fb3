//! Guessing from a failed command's output whether the sandbox was the cause.

use super::backend::Sandbox;
use crate::config::Backend;
use crate::exec::Environment;

/// A command that has failed in a sandbox.
pub(crate) struct Failed<'a> {
    pub output: &'a str,
    pub sandbox: &'a Sandbox,
    pub network: bool,
    pub environment: &'a Environment,
}

const NO_NETWORK: &[&str] = &[
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    " enotfound",
    "eai_again",
    "getaddrinfo",
    "connection refused",
    "econnrefused",
    "failed to download",
    "offline mode",
    "--offline",
    "dial tcp",
    "failed to connect",
    "bad address",
    "unknownhostexception",
    "network connectivity is disabled",
    "network was disabled",
];

/// The setting that would allow what the command seems to have tried.
pub(crate) fn hint(failed: &Failed<'_>) -> Option<String> {
    let Failed { output, sandbox, network, .. } = *failed;
    let lower = output.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let denied = says(&["permission denied", "operation not permitted", "eacces"]);
    let is_landlock = sandbox.is(Backend::Landlock);
    let is_confined = !sandbox.is(Backend::None);
    let hint = if says(&["af_unix path too long", "shorter than sun_len"]) {
        "the gate's $TMPDIR is too long for the name of a socket. Install bubblewrap, which gives it a \
         short one, or set `dir` under [pool] to a shorter path"
    } else if !is_confined {
        return missing_variable(failed);
    } else if says(&["failed to sign the data"]) {
        "a gate cannot sign with your key. Have the test set `commit.gpgSign = false` in the \
         repository that it makes"
    } else if is_landlock && says(&["/dev/shm", "semlock", "/dev/pt", "openpty", "pty devices"]) {
        "under Landlock a gate has no /dev/shm and no ptys. Install bubblewrap, or add \
         `writable = [\"/dev/shm\", \"/dev/ptmx\", \"/dev/pts\"]` to the gate"
    } else if is_landlock && denied && says(&["socket", "listen", "bind", "connect"]) {
        "under Landlock a gate can open no socket. Install bubblewrap to give it a loopback of its own, \
         or set `network = true` on the gate"
    } else if sandbox.is(Backend::Seatbelt)
        && !network
        && denied
        && says(&["socket", "listen", "bind", "connect"])
    {
        "under Seatbelt a gate has no loopback of its own, so it can use no port. Set `network = true` on the gate"
    } else if !network && says(NO_NETWORK) {
        "gates have no network. Fetch dependencies in `setup` under [worktrees], as in \
         `setup = \"cargo fetch\"`, or set `network = true` on the gate"
    } else if denied || says(&["read-only file system", "erofs"]) {
        "a gate writes only in its own checkout and $TMPDIR, and cannot read credentials. List a path in \
         the gate's `writable`, or in `readable` under [sandbox]"
    } else if let Some(path) = hidden_in_tmp(failed) {
        return Some(format!(
            "a gate has a /tmp of its own. To let it read {path}, list that in `readable` under [sandbox]"
        ));
    } else {
        return missing_variable(failed);
    };
    Some(hint.to_owned())
}

/// A path in `/tmp` that the command did not find, although it is there.
fn hidden_in_tmp<'a>(failed: &Failed<'a>) -> Option<&'a str> {
    let complains = |line: &&str| {
        let line = line.to_lowercase();
        ["no such file", "not found", "cannot open", "failed to read"]
            .iter()
            .any(|it| line.contains(it))
    };
    let words =
        failed.output.lines().filter(complains).flat_map(|it| it.split([' ', '\'', '"', '`']));
    let mut paths = words.map(|word| word.trim_end_matches([':', ',', '.']));
    paths.find(|it| {
        failed.sandbox.can_mount() && it.starts_with("/tmp/") && std::path::Path::new(it).exists()
    })
}

/// Names the variable, if the output mentions one that the user has and the command did not get.
fn missing_variable(failed: &Failed<'_>) -> Option<String> {
    let mut words = failed.output.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let was_withheld = |word: &&str| {
        word.len() > 3 && std::env::var_os(word).is_some() && failed.environment.get(word).is_none()
    };
    let general = "a gate gets only an allow-list of your environment";
    if let Some(name) = words.find(was_withheld) {
        return Some(format!(
            "{general}. To give it {name}, set `pass_env = [\"{name}\"]` under [sandbox], or set it in the gate's `env`"
        ));
    }
    let lower = failed.output.to_lowercase();
    let signs = ["environment variable", "parameter not set", "unbound variable", "notpresent"];
    signs.iter().any(|sign| lower.contains(sign)).then(|| {
        format!("{general}. Set the variable in the gate's `env`, or name it in `pass_env` under [sandbox]")
    })
}
