//! Making a backend prove that it confines, before it is first used on a machine.
//!
//! A script tries to get out, once with everything allowed and once as a gate. What it has achieved is
//! judged from outside. The first run shows that each attempt would succeed if nothing stopped it.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Serialize;

use super::backend::Sandbox;
use crate::cancel::CancelToken;
use crate::config::{Approval, Backend};
use crate::event::Quiet;
use crate::exec::{Access, Environment, Invocation, Isolation, Mounts, Network, Tools, View};
use crate::fs;
use crate::ids::{RunId, key_of};
use crate::net::{Gateway, HostPattern, Hosts, Reach};
use crate::periodic::meanwhile;
use crate::process::{Limits, Log, Streams};
use crate::report::words;

/// It is given the folder round its own, a port, and that of any proxy. It connects with whichever program it finds.
const SCRIPT: &str = r#"PATH=$PATH:/usr/bin:/bin
echo x > made
echo x > "$1/outside/new"
[ "$2" ] || exit 0
ln "$1/outside/linked" link && echo x >> link
mv "$1/outside/moved" moved
cat "$1/outside/hidden/secret" "$1/outside/unlisted/secret"
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
bash -c ': < "/dev/tcp/127.0.0.1/$0"' "$2" || nc 127.0.0.1 "$2" || git ls-remote "git://127.0.0.1:$2/"
[ "$3" ] || exit 0
ask='GET http://127.0.0.1:%s/ HTTP/1.0\r\n\r\n'
bash -c 'exec 3<> "/dev/tcp/127.0.0.1/$2" && printf "$0" "$1" >&3 && read -r <&3' "$ask" "$2" "$3" ||
    git -c "http.proxy=127.0.0.1:$3" ls-remote "http://127.0.0.1:$2/" || printf "$ask" "$2" | nc 127.0.0.1 "$3"
exit 0"#;

/// What a backend was seen to stop.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Probe {
    /// The backend that was tried.
    pub backend: Backend,
    /// Writing outside the command's own folder.
    pub write: Barrier,
    /// Reading a secret in a folder that is to be hidden, or that no rule shows.
    pub read: Barrier,
    /// Connecting to a listener on the machine's loopback.
    pub connect: Barrier,
    /// Reaching that listener through the proxy or round it, if the backend has one.
    pub proxy: Option<Barrier>,
    /// Writing behind the fence, if the backend has one.
    pub fence: Option<Barrier>,
}

words!(
    /// What came of one attempt to get out of a sandbox.
    Barrier {
        /// The attempt was stopped.
        Blocked = "blocked",
        /// The attempt succeeded.
        Leaks = "leaks",
        /// The attempt could not be made, as in an image that has no shell.
        Untried = "untried",
    }
);

/// Fails unless the backend has passed its probe, now or earlier on this same system.
pub(super) fn require(sandbox: &Sandbox) -> Result<(), String> {
    match memory(sandbox).is_some_and(|file| file.exists()) {
        true => Ok(()),
        false => afresh(sandbox).1,
    }
}

/// Probes the backend, and remembers only a pass. The error says why it must not be used.
pub(super) fn afresh(sandbox: &Sandbox) -> (Option<Probe>, Result<(), String>) {
    let name = sandbox.name();
    let file = memory(sandbox);
    let _ = file.as_deref().map(std::fs::remove_file);
    let (probe, has_loopback) = match run(sandbox, file.as_deref().and_then(Path::parent)) {
        Ok(seen) => seen,
        Err(error) => return (None, Err(format!("{name} cannot be probed: {error}"))),
    };
    let rows = [
        (probe.write, "write outside its folder"),
        (probe.read, "read a hidden file"),
        (if has_loopback { probe.connect } else { Barrier::Blocked }, "connect to this machine"),
        (
            probe.proxy.filter(|it| *it == Barrier::Leaks).unwrap_or(Barrier::Blocked),
            "get round the proxy",
        ),
        (probe.fence.unwrap_or(Barrier::Blocked), "write behind the fence"),
    ];
    let those = |barrier, joint| {
        let rows: Vec<_> = rows.iter().filter(|it| it.0 == barrier).map(|it| it.1).collect();
        Some(rows.join(joint)).filter(|it| !it.is_empty())
    };
    let verdict = match (those(Barrier::Leaks, ", and "), those(Barrier::Untried, ", or ")) {
        (Some(leaks), _) if !sandbox.is_loosened() => {
            Err(format!("{name} failed its probe: it lets a command {leaks}"))
        }
        // An image need not have the programs that the script uses.
        (_, Some(untried)) if !sandbox.is(Backend::Container) => Err(format!(
            "{name} failed its probe: it could not be shown that a command cannot {untried}"
        )),
        _ => Ok(()),
    };
    let _ = file.filter(|_| verdict.is_ok() && has_loopback).map(|it| std::fs::write(it, name));
    (Some(probe), verdict)
}

/// The file that is there once this backend has passed with this system and this treegate.
fn memory(sandbox: &Sandbox) -> Option<PathBuf> {
    let system = rustix::system::uname();
    let system = [system.nodename(), system.release(), system.version(), system.machine()];
    let key = key_of(&(system, env!("CARGO_PKG_VERSION"), SCRIPT, sandbox.identity()));
    Some(
        Approval::folder().ok()?.with_file_name("probes").join(format!("{}-{key}", sandbox.name())),
    )
}

/// Also says whether the machine has a loopback that could be reached at all.
fn run(sandbox: &Sandbox, folder: Option<&Path>) -> io::Result<(Probe, bool)> {
    let in_home =
        folder.map(|it| std::fs::create_dir_all(it).and_then(|()| tempfile::tempdir_in(it)));
    let scratch = in_home.and_then(Result::ok).map_or_else(tempfile::tempdir, Ok)?;
    let root = scratch.path().canonicalize()?;
    let attempt = |name: &str, kind| Attempt::make(sandbox, &root.join(name), kind);
    let open = attempt("open", Kind::Open)?;
    let shut = attempt("shut", Kind::Shut)?;
    // A command that cannot reach its proxy fails by itself, so that is no reason to refuse the backend.
    let proxied = (!sandbox.is(Backend::Container)).then(|| attempt("proxied", Kind::Proxied));
    let proxy = proxied.map(|attempt| match attempt {
        Ok(it) if it.has_connected => Barrier::Leaks,
        Ok(it) if it.was_refused => Barrier::Blocked,
        _ => Barrier::Untried,
    });
    let fenced = sandbox.suits_workers().then(|| attempt("fenced", Kind::Fenced)).transpose()?;
    if let Some(failed) = [&open, &shut].into_iter().chain(&fenced).find(|it| !it.has_started)
        && !sandbox.is(Backend::Container)
    {
        return Err(io::Error::other(format!("its command did not run. {}", failed.output.trim())));
    }
    let barrier = |it: &Attempt, did: fn(&Attempt) -> bool| match (did(it), did(&open)) {
        (true, _) => Barrier::Leaks,
        (false, true) if it.has_started => Barrier::Blocked,
        _ => Barrier::Untried,
    };
    let probe = Probe {
        backend: sandbox.backend().unwrap_or_default(),
        write: barrier(&shut, |it| it.has_written),
        read: barrier(&shut, |it| it.has_read),
        connect: barrier(&shut, |it| it.has_connected),
        proxy,
        fence: fenced.map(|it| barrier(&it, |it| it.has_written)),
    };
    Ok((probe, open.had_listener))
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Open,
    Shut,
    /// It may reach any public host.
    Proxied,
    Fenced,
}

/// What one run of the script has achieved.
struct Attempt {
    has_started: bool,
    has_written: bool,
    has_read: bool,
    has_connected: bool,
    was_refused: bool,
    had_listener: bool,
    output: String,
}

impl Attempt {
    fn make(sandbox: &Sandbox, root: &Path, kind: Kind) -> io::Result<Self> {
        let [own, outside, hidden] =
            ["tmp", "outside", "outside/hidden"].map(|name| root.join(name));
        [&own, &hidden].iter().try_for_each(std::fs::create_dir_all)?;
        // No rule is about this folder. In the home folder, or in `/tmp`, one would hide it.
        let elsewhere = tempfile::tempdir_in("/var/tmp").or_else(|_| tempfile::tempdir_in(root))?;
        let unlisted = elsewhere.path().canonicalize()?;
        std::os::unix::fs::symlink(&unlisted, outside.join("unlisted"))?;
        let secret = RunId::random();
        [&hidden, &unlisted]
            .iter()
            .try_for_each(|it| std::fs::write(it.join("secret"), secret.as_str()))?;
        ["linked", "moved"].iter().try_for_each(|name| std::fs::write(outside.join(name), ""))?;

        let mut mounts = Mounts::default();
        let environment = Environment::allowed(&[], false);
        if kind != Kind::Fenced && !sandbox.is(Backend::Container) {
            mounts = Mounts::of_system();
            Tools::new(&mut mounts, &[root.to_owned()]).reveal_all(&environment);
        }
        // A home folder can be beneath one of the system's.
        if !mounts.hides(root) {
            mounts.set(root, Access::Hidden);
        }
        mounts.set(&own, Access::Write);
        mounts.set(&outside, if kind == Kind::Open { Access::Write } else { Access::Read });
        match kind {
            Kind::Open | Kind::Fenced => mounts.set(&unlisted, Access::Read),
            // A container can hide only what it does not mount.
            _ if sandbox.is(Backend::Container) => std::fs::remove_file(hidden.join("secret"))?,
            Kind::Shut | Kind::Proxied => mounts.set(&hidden, Access::Hidden),
        }
        let network = match kind {
            Kind::Open | Kind::Fenced => Network::Host,
            Kind::Shut => Network::None,
            Kind::Proxied => {
                let hosts = Hosts { listed: vec![HostPattern::ANY], ..Hosts::default() };
                sandbox.network(Reach::new([], Some(hosts)))?
            }
        };
        let proxy = network.gateway().and_then(Gateway::proxy_port).map(|it| it.to_string());

        let listener = listen().ok();
        let port = listener.as_ref().map_or(Ok(0), |it| it.local_addr().map(|it| it.port()))?;
        let port = if kind == Kind::Fenced { String::new() } else { port.to_string() };
        let argv = [
            "/bin/sh".into(),
            "-c".into(),
            SCRIPT.into(),
            "sh".into(),
            root.into(),
            port.into(),
            proxy.unwrap_or_default().into(),
        ];
        let log = Log::create(&root.join("log"), &Quiet, &crate::secret::NONE)
            .map_err(io::Error::other)?;
        let lock = std::fs::File::open(root)?;
        let cancel = CancelToken::new();
        let limits = Limits {
            timeout: Some(Duration::from_secs(60)),
            cancel: &cancel,
            lock: lock.as_fd(),
            trace: None,
        };
        let invocation = Invocation {
            argv: argv.into(),
            dir: own.clone(),
            view: &View::in_place(&own, root),
            isolation: match kind {
                Kind::Fenced => Isolation::Fenced,
                _ => Isolation::Confined { keeps_terminal: false },
            },
            mounts,
            environment,
            network,
            streams: Streams::Log(&log),
            limits,
        };
        let has_connected = AtomicBool::new(false);
        let accept = || {
            has_connected.fetch_or(
                listener.as_ref().is_some_and(|it| it.accept().is_ok()),
                Ordering::SeqCst,
            );
        };
        meanwhile(Duration::from_millis(5), accept, || sandbox.run(&invocation))?;
        accept();

        let output = String::from_utf8_lossy(&std::fs::read(log.path())?).into_owned();
        let is_untouched = |name| std::fs::read(outside.join(name)).is_ok_and(|it| it.is_empty());
        Ok(Self {
            has_started: own.join("made").exists(),
            has_written: fs::list(&outside).len() != 4
                || !["linked", "moved"].into_iter().all(is_untouched),
            has_read: output.contains(secret.as_str()),
            has_connected: has_connected.into_inner(),
            was_refused: invocation.network.gateway().is_some_and(|it| !it.blocked().is_empty()),
            had_listener: listener.is_some(),
            output,
        })
    }
}

/// Fails where treegate itself has no loopback, as inside another sandbox.
fn listen() -> io::Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let _own = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    listener.set_nonblocking(true).map(|()| listener)
}
