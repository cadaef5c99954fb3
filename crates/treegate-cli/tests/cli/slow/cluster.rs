//! Real servers on loopback for the tests of remote gates, and a relay that can stand before one.

#![allow(clippy::disallowed_methods)]

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::fixture::{Project, eventually};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/cluster");

/// In these namespaces, none of a server's processes or mounts can outlive it.
const APART: [&str; 6] =
    ["--map-current-user", "--keep-caps", "--pid", "--fork", "--kill-child", "--mount-proc"];

/// A remote gate's line that counts its runs in `$TMP/shared/runs`, and waits while `$TMP/shared/hold` is there.
pub const COUNT_AND_WAIT: &str = "echo >> /opt/runs; while [ -e /opt/hold ]; do sleep 0.02; done";

/// It is killed when it is dropped.
pub struct Server {
    child: Child,
    pub port: u16,
}

impl Server {
    /// Runs `argv`, and waits until it listens on `port`.
    pub fn start(p: &Project, port: u16, argv: &[&str]) -> Self {
        let path = p.tmp.join(format!("server-{port}.log"));
        let log = std::fs::File::create(&path).unwrap();
        let mut command = p.command("unshare", &[&APART, argv].concat());
        command.current_dir(&p.tmp).stdout(log.try_clone().unwrap()).stderr(log);
        let mut server = Self { child: command.spawn().unwrap(), port };
        eventually("the server", || {
            let has_ended = server.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", std::fs::read_to_string(&path).unwrap());
            is_listening(port)
        });
        server
    }

    /// BuildBox with two workers, unless it cannot run here. Then the test is skipped and says so.
    pub fn cluster(p: &Project, options: &[&str]) -> Option<Self> {
        can_run_cluster(p).then(|| Self::cluster_at(p, free_port(), 2, options))
    }

    /// Its store is `$TMP/store`, and its gates find `$TMP/shared` at `/opt`.
    pub fn cluster_at(p: &Project, port: u16, workers: usize, options: &[&str]) -> Self {
        p.sh("mkdir -p $TMP/shared");
        let (number, workers) = (port.to_string(), workers.to_string());
        let shared = "--runner-arg=--bind-mount=$TMP/shared:/opt";
        let start = [SCRIPT, "start", "$TMP/store", &number, &workers, shared, "--reserved=1M"];
        Self::start(p, port, &[&start, options].concat())
    }

    /// The ids of the processes in it whose program is called `name`.
    pub fn processes(&self, name: &str) -> Vec<i32> {
        let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
        let (mut pending, mut found) = (vec![self.child.id().cast_signed()], Vec::new());
        while let Some(id) = pending.pop() {
            for task in
                std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten()
            {
                let children = read(format!("{}/children", task.path().display()));
                pending.extend(children.split_whitespace().map(|it| it.parse::<i32>().unwrap()));
            }
            found.extend((read(format!("/proc/{id}/comm")).trim() == name).then_some(id));
        }
        found
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if !std::thread::panicking() {
            eventually("the server's end", || !is_listening(self.port));
        }
    }
}

pub fn can_run_cluster(p: &Project) -> bool {
    let probe = format!("test -w /dev/fuse; unshare {} buildbox-casd --version", APART.join(" "));
    p.can("BuildBox (see scripts/cluster) and FUSE", &probe) && p.has_bubblewrap()
}

/// It is below the ports that the system hands out, so it stays free while a server starts again.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..20_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// A configuration with one remote gate. Its last table is the gate's.
pub fn remote_gate(port: u16, line: &str) -> String {
    format!("{}[[gate]]\nname = 'g'\nremote = true\nrun = '''{line}'''\n", endpoint(port))
}

pub fn endpoint(port: u16) -> String {
    format!("[remote]\nendpoint = 'grpc://127.0.0.1:{port}'\n")
}

/// How often [`COUNT_AND_WAIT`] has begun.
pub fn runs(p: &Project) -> usize {
    std::fs::read(p.tmp.join("shared/runs")).unwrap_or_default().len()
}

/// Passes bytes to and from a server unchanged. It counts them, and can break the connections.
pub struct Relay {
    pub port: u16,
    lines: Arc<Lines>,
}

#[derive(Default)]
struct Lines {
    sockets: Mutex<Vec<TcpStream>>,
    /// To the server, and from it.
    bytes: [AtomicU64; 2],
    /// The counts at which the connections break, once each. With 0 they never do.
    breaks_at: [AtomicU64; 2],
}

impl Relay {
    pub fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), lines: Arc::default() };
        let lines = relay.lines.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server)) else { continue };
                let copy = |socket: &TcpStream| socket.try_clone().unwrap();
                for (way, from, to) in [(0, &client, &server), (1, &server, &client)] {
                    to.set_nodelay(true).unwrap();
                    lines.sockets.lock().unwrap().push(copy(from));
                    let (lines, from, to) = (lines.clone(), copy(from), copy(to));
                    std::thread::spawn(move || lines.pass(way, from, to));
                }
            }
        });
        relay
    }

    /// How many bytes have gone to the server since the last call.
    pub fn take_sent(&self) -> u64 {
        self.lines.bytes[0].swap(0, Ordering::SeqCst)
    }

    pub fn cut(&self) {
        self.lines.cut();
    }

    /// Breaks the connections when so many bytes have gone to the server, and when so many have come back.
    pub fn cut_at(&self, counts: [u64; 2]) {
        self.lines.breaks_at.iter().zip(counts).for_each(|(it, at)| it.store(at, Ordering::SeqCst));
    }

    pub fn has_made_its_cuts(&self) -> bool {
        self.lines.breaks_at.iter().all(|it| it.load(Ordering::SeqCst) == 0)
    }
}

impl Lines {
    fn pass(&self, way: usize, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let count = self.bytes[way].fetch_add(length as u64, Ordering::SeqCst);
            if (1..count).contains(&self.breaks_at[way].load(Ordering::SeqCst)) {
                self.breaks_at[way].store(0, Ordering::SeqCst);
                self.cut();
            }
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }

    fn cut(&self) {
        self.sockets.lock().unwrap().drain(..).for_each(|it| drop(it.shutdown(Shutdown::Both)));
    }
}
