//! Guessing from a failed gate's output whether the sandbox was the cause.

/// The setting that would allow what the gate seems to have tried.
pub(crate) fn hint(output: &str, backend: &str, network: bool) -> Option<String> {
    let lower = output.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let denied = says(&["permission denied", "operation not permitted", "eacces"]);
    let needs_network = says(&[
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
    ]);
    let hint = if backend == "none" {
        return None;
    } else if !network
        && backend == "landlock"
        && denied
        && says(&["socket", "listen", "bind", "connect"])
    {
        "under Landlock a gate can open no socket. Install bubblewrap to give it a loopback of its own, \
         or set `network = true` on the gate"
    } else if !network && needs_network {
        "gates have no network. Fetch dependencies in `setup` under [worktrees], as in \
         `setup = \"cargo fetch\"`, or set `network = true` on the gate"
    } else if denied || says(&["read-only file system", "erofs"]) {
        "a gate writes only in its own checkout and $TMPDIR, and cannot read credentials. List a path in \
         the gate's `writable`, or in `readable` under [sandbox]"
    } else if says(&["no such file", "not found", "cannot open"])
        && says(&[" /tmp/", "'/tmp/"])
        && !says(&["/gate-"])
    {
        "a gate has a /tmp of its own. List the path in `readable` under [sandbox]"
    } else if says(&["environment variable", "parameter not set", "unbound variable"]) {
        "a gate gets only an allow-list of your environment. Set the variable in the gate's `env`, or name \
         it in `pass_env` under [sandbox]"
    } else {
        return None;
    };
    Some(hint.to_owned())
}
