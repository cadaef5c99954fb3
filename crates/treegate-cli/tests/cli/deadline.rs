//! A bound on every wait of a test. A test that outlives it loses its processes, and fails.

use std::path::Path;
use std::sync::Once;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// The benchmarks use the same fixture, and keep one repository for far longer.
const LIMIT: Duration =
    Duration::from_secs(if cfg!(debug_assertions) { 8 * 60 } else { 3 * 60 * 60 });

/// How long a test gets to end once its processes are gone.
const GRACE: Duration = Duration::from_secs(60);

pub struct Deadline {
    alive: Option<Sender<()>>,
    /// Its result is true if the time ran out.
    watcher: Option<JoinHandle<bool>>,
}

impl Deadline {
    /// `home` is the home folder of the test's processes, and of no others.
    pub fn begin(home: &Path) -> Self {
        static SIGNALS: Once = Once::new();
        SIGNALS.call_once(let_children_get_signals);
        let (alive, ended) = channel();
        let home = home.to_owned();
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let watcher = std::thread::spawn(move || {
            let outlives = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if !outlives(LIMIT) {
                return false;
            }
            kill_processes_of(&home);
            if outlives(GRACE) {
                // The harness shows what a test has printed only when that test ends.
                let message = format!("the test {test} hangs\n");
                let _ = std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes());
                std::process::exit(101);
            }
            true
        });
        Self { alive: Some(alive), watcher: Some(watcher) }
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        self.alive = None;
        let is_late = self.watcher.take().is_some_and(|it| it.join().unwrap());
        assert!(!is_late || std::thread::panicking(), "the test took over {LIMIT:?}");
    }
}

fn kill_processes_of(home: &Path) {
    let variable = format!("HOME={}", home.display());
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let environment = std::fs::read(entry.path().join("environ")).unwrap_or_default();
        let is_ours = environment.split(|byte| *byte == 0).any(|it| it == variable.as_bytes());
        let id = entry.file_name().to_string_lossy().parse().ok().and_then(Pid::from_raw);
        if let Some(id) = id.filter(|_| is_ours) {
            let _ = kill_process(id, Signal::KILL);
        }
    }
}

/// `nohup` and `&` have a process ignore some signals, and its children would ignore them too. A
/// handler that does nothing has the same effect here, and is not passed on.
#[allow(unsafe_code)]
fn let_children_get_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: this only sets the default action, and the tests have no handler that it could replace.
        if unsafe { libc::signal(signal, libc::SIG_DFL) } == libc::SIG_IGN {
            signal_hook::flag::register(signal, std::sync::Arc::default()).unwrap();
        }
    }
}
