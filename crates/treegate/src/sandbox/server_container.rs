//! A service in a Podman or Docker container.
//!
//! The container has no network but its own loopback, so a job cannot use it as a way out. A shell starts
//! it, and removes it when its input ends, which it also does when treegate is killed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::container::{engine_of, mark_container, remove_leftover_container};
use crate::cancel::CancelToken;
use crate::config::{ContainerProgram, ContainerSettings};
use crate::exec::PROXIES;
use crate::net::{Connection, Loopback, listening_in};
use crate::process;

/// It is given the container's name, and the command that starts that. It prints a line once that has ended.
const KEEPER: &str = r#"trap : HUP INT PIPE TERM
name=$1; shift
"$@" < /dev/null > /dev/null; echo
read -r _
"$1" rm --force --volumes -- "$name" > /dev/null"#;

/// Joins its input and its output to the port in `$0`, with whatever the image has.
const RELAY: &str = r#"command -v bash > /dev/null || exec nc 127.0.0.1 "$0"
exec bash -c 'exec 3<> "/dev/tcp/127.0.0.1/$0"; { cat >&3; sleep 1; kill $$; } <&0 > /dev/null & exec cat <&3' "$0""#;

const ENGINE_LOG: &str = "engine.log";

pub(crate) struct ServerContainer {
    handle: Handle,
    keeper: Child,
    folder: PathBuf,
}

#[derive(Clone)]
struct Handle {
    engine: ContainerProgram,
    name: String,
}

impl ServerContainer {
    /// Returns once the engine has started it or has failed to. An image that is missing is pulled.
    pub fn start(
        (image, variables): (&str, &BTreeMap<String, String>),
        settings: &ContainerSettings,
        folder: &Path,
        cancel: &CancelToken,
    ) -> io::Result<Self> {
        let engine = engine_of(settings).map_err(io::Error::other)?;
        let name = mark_container(engine, folder)?;
        let mut command = process::helper("/bin/sh");
        command.args(["-c", KEEPER, "sh", &name, &engine.to_string(), "run", "--detach"]);
        command.args(&settings.args).arg(format!("--name={name}"));
        command.args(["--network=none", "--security-opt=no-new-privileges", "--stop-timeout=0"]);
        // Either engine would pass on the user's proxies, with any passwords.
        let proxies = PROXIES.iter().flat_map(|name| [name.to_string(), name.to_lowercase()]);
        command.args(proxies.map(|name| format!("--env={name}=")));
        command.args(variables.iter().map(|(name, value)| format!("--env={name}={value}")));
        command.args(["--", image]).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(std::fs::File::create(folder.join(ENGINE_LOG))?);

        let mut keeper = command.spawn()?;
        let news = keeper.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let tick = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
        while poll(&mut [PollFd::new(&news.as_fd(), PollFlags::IN)], Some(&tick)) != Ok(1) {
            if cancel.is_cancelled() {
                // A pull may take minutes. The shell removes the container whenever that has ended.
                std::thread::spawn(move || keeper.wait());
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        BufReader::new(news).read_line(&mut String::new())?;
        Ok(Self { handle: Handle { engine, name }, keeper, folder: folder.to_owned() })
    }

    pub fn is_running(&self) -> bool {
        self.handle.inspect("{{.State.Running}}") == "true"
    }

    /// What the engine and the container have printed.
    pub fn output(&self) -> Vec<u8> {
        let mut all = std::fs::read(self.folder.join(ENGINE_LOG)).unwrap_or_default();
        let logs = self.handle.call(&["logs", "--", &self.handle.name]);
        if let Some(Output { stdout, stderr, .. }) = logs.filter(|it| it.status.success()) {
            all.extend(stdout.into_iter().chain(stderr));
        }
        all
    }

    /// Its network is joined where this user may do that. With a daemon or a virtual machine, each
    /// connection is a command in the container.
    pub fn loopback(&self) -> Arc<dyn Loopback> {
        #[cfg(target_os = "linux")]
        if let Some(namespace) = self.namespace() {
            return Arc::new(namespace);
        }
        Arc::new(self.handle.clone())
    }

    #[cfg(target_os = "linux")]
    fn namespace(&self) -> Option<super::namespace::Namespace> {
        let facts = self.handle.inspect("{{.State.Pid}} {{.Id}}");
        let (pid, id) = facts.split_once(' ').filter(|_| !crate::fs::PORTABLE)?;
        let namespace = super::namespace::Namespace::of(pid.parse().ok()?).ok()?;
        // The id of a process in a virtual machine would lead to some other process here.
        let mounts = std::fs::read(format!("/proc/{pid}/mountinfo")).ok()?;
        (mounts.contains_str(id) && namespace.can_be_joined()).then_some(namespace)
    }
}

impl Drop for ServerContainer {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.keeper.wait();
        remove_leftover_container(&self.folder);
    }
}

impl Handle {
    fn command(&self, args: &[&str]) -> Command {
        let mut command = process::helper(self.engine.to_string());
        command.args(args);
        command
    }

    fn call(&self, args: &[&str]) -> Option<Output> {
        self.command(args).output().ok()
    }

    fn text(&self, args: &[&str]) -> String {
        self.call(args).map(|it| it.stdout.trim().to_str_lossy().into_owned()).unwrap_or_default()
    }

    fn inspect(&self, format: &str) -> String {
        self.text(&["container", "inspect", "--format", format, "--", &self.name])
    }
}

impl Loopback for Handle {
    fn connect(&self, port: u16) -> io::Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command =
            self.command(&["exec", "-i", &self.name, "sh", "-c", RELAY, &port.to_string()]);
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let mut relay = command.stderr(Stdio::null()).spawn()?;
        std::thread::spawn(move || relay.wait());
        Ok(Connection::Relayed(ours))
    }

    fn listening(&self) -> BTreeSet<u16> {
        listening_in(&self.text(&["exec", &self.name, "cat", "/proc/net/tcp", "/proc/net/tcp6"]))
    }
}
