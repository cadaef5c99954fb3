//! Guessing from a failed command's output whether the sandbox was the cause.

use super::backend::Sandbox;
use super::missed::{Given, Missed};
use crate::config::{Backend, GateNetwork};

/// A command that has failed in a sandbox.
pub(crate) struct Failed<'a> {
    pub output: &'a str,
    pub sandbox: &'a Sandbox,
    pub network: GateNetwork,
    pub given: Given<'a>,
}

const NO_NETWORK: &[&str] = &[
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    " enotfound",
    "eai_again",
    "getaddrinfo",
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
    let Failed { output, sandbox, network, given } = *failed;
    let missed = given.missed_in(output);
    let find = |is_wanted: fn(&&Missed) -> bool| missed.iter().find(is_wanted);
    let lower = output.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let denied = says(&["permission denied", "operation not permitted", "eacces"]);
    let is_read_only = says(&["read-only file system", "erofs"]);
    let is_landlock = sandbox.is(Backend::Landlock);
    let is_confined = !sandbox.is(Backend::None);
    let hint = if says(&["af_unix path too long", "shorter than sun_len"]) {
        "the gate's $TMPDIR is too long for the name of a socket. Install bubblewrap, which gives it a \
         short one, or set `dir` under [pool] to a shorter path"
    } else if let Some(hint) = distrust_hint(output) {
        hint
    } else if says(&["invalid cross-device link", "cross-device link not permitted"]) {
        "$TMPDIR and the project are different mounts here, so a file cannot be renamed or linked from one to the other. \
         Move it with a call that copies, such as `shutil.move`, or begin the gate with `export TMPDIR=$(mktemp -d -p .)`"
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
         or set `network = \"host\"` on the gate"
    } else if sandbox.is(Backend::Seatbelt)
        && network != GateNetwork::Host
        && denied
        && says(&["socket", "listen", "bind", "connect"])
    {
        "under Seatbelt a gate has no loopback of its own, so it can use no port. Set `network = \"host\"` on the gate"
    } else if let Some(Missed::Database(like)) =
        find(|it| matches!(it, Missed::Database(_))).filter(|_| network != GateNetwork::Host)
    {
        return Some(format!("a gate cannot reach your own database. {}", like.proposal()));
    } else if let Some(port) =
        find(|it| matches!(it, Missed::Port(_))).filter(|_| network != GateNetwork::Host)
    {
        return Some(format!(
            "a gate has a loopback of its own. To give it a server at {port}, add a [[service]] to treegate.toml. If it is to use \
             yours, set {} under [sandbox]",
            port.setting("readable")
        ));
    } else if network != GateNetwork::Host && says(&["connection refused", "econnrefused"]) {
        "a gate has a loopback of its own. To give it a server there, add a [[service]] to treegate.toml. If it is to use \
         one of yours, list the port in `host_ports` under [sandbox]"
    } else if !network.is_on() && says(NO_NETWORK) {
        "gates have no network. Fetch dependencies in `setup` under [worktrees], as in \
         `setup = \"cargo fetch\"`, or set `network = true` on the gate"
    } else if network == GateNetwork::Public
        && says(&["network is unreachable", "name resolution", "eai_again"])
    {
        "with `network = true`, a gate's only way out is a proxy, which https_proxy names. For a program that cannot use \
         one, set `network = \"host\"`"
    } else if let Some(file) = find(|it| matches!(it, Missed::File(_))).filter(|_| !is_read_only) {
        return Some(format!(
            "a gate reads only the project and its tools. If it is to read {file}, set {} under [sandbox]",
            file.setting("readable")
        ));
    } else if denied || is_read_only {
        "a gate writes only in its own checkout and $TMPDIR, and reads only the project and its tools. List a path in \
         the gate's `writable`, or in `readable` under [sandbox]"
    } else {
        return missing_variable(failed);
    };
    Some(hint.to_owned())
}

/// The cure, if mise or direnv has refused the project's settings. Each trusts them only at the path that the user has approved.
pub(crate) fn distrust_hint(output: &str) -> Option<&'static str> {
    if output.contains("mise trust") {
        Some(
            "mise trusts its settings only in your own checkout. Begin the command with `mise trust &&`",
        )
    } else {
        output.contains("direnv allow").then_some(
            "direnv trusts .envrc only in your own checkout. Begin the command with \
             `export XDG_DATA_HOME=$(mktemp -d) && direnv allow &&`",
        )
    }
}

/// Names the variable, if the output mentions one that the user has and the command did not get.
fn missing_variable(failed: &Failed<'_>) -> Option<String> {
    let general = "a gate gets only an allow-list of your environment";
    if let Some(name) = failed.given.withheld_in(failed.output).next() {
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
