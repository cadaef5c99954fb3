//! The only place that starts programs: treegate's own helpers, and supervised users' commands.

mod answer;
#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
pub(crate) mod descriptors;
mod excerpt;
mod lines;
mod log;
mod log_file;
mod reaper;
mod relay;
mod supervise;
#[cfg_attr(all(target_os = "linux", not(feature = "_portable")), path = "linux.rs")]
#[cfg_attr(any(not(target_os = "linux"), feature = "_portable"), path = "portable.rs")]
mod system;
mod terminal;
mod trace;

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

pub(crate) use answer::answer;
#[cfg(target_os = "linux")]
pub(crate) use calls::{Call, Listener, PathArgument};
pub use excerpt::find_failure;
pub(crate) use lines::Stream;
pub(crate) use log::Log;
pub(crate) use log_file::LogReader;
pub(crate) use reaper::Target;
pub use supervise::Exit;
pub(crate) use supervise::{Limits, Streams, Supervised};
pub(crate) use system::{is_suspended, stands_in};
pub(crate) use trace::{Seen, Trace};

/// The variables with which a git hook or alias would tie every child to the user's repository.
pub(crate) const GIT_REPOSITORY_VARIABLES: &[&str] = &[
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// A command that shares treegate's terminal.
pub(crate) fn foreground(program: impl AsRef<OsStr>) -> Command {
    #[allow(clippy::disallowed_methods, reason = "this is the one place")]
    let mut command = Command::new(program);
    for name in GIT_REPOSITORY_VARIABLES {
        command.env_remove(name);
    }
    command
}

/// A command of treegate's own, out of Ctrl-C's reach: work is still saved after it.
pub(crate) fn helper(program: impl AsRef<OsStr>) -> Command {
    let mut command = foreground(program);
    command.process_group(0).stdin(Stdio::null());
    // A helper may start in a slot, where a relative folder in these would hold a step's programs.
    for name in ["PATH", "LD_LIBRARY_PATH"] {
        let folders: Vec<_> =
            std::env::var_os(name).iter().flat_map(std::env::split_paths).collect();
        if folders.iter().any(|folder| folder.is_relative()) {
            let here = std::env::current_dir().unwrap_or("/".into());
            command.env(
                name,
                std::env::join_paths(folders.iter().map(|it| here.join(it))).unwrap_or_default(),
            );
        }
    }
    command
}

/// Starts a helper that nobody waits for.
pub(crate) fn detach(mut command: Command) -> std::io::Result<()> {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

/// The processes above this one.
pub(crate) fn ancestors() -> Vec<u32> {
    let parent = std::os::unix::process::parent_id();
    [vec![parent], ancestors_of(parent)].concat()
}

fn ancestors_of(pid: u32) -> Vec<u32> {
    std::iter::successors(system::parent(pid), |pid| system::parent(*pid)).take(1000).collect()
}

/// Lets a suspended process go on, provided that it has `proof` open and so is the one that is meant.
pub(crate) fn resume(pid: u32, proof: &std::path::Path) {
    if let Some(process) = rustix::process::Pid::from_raw(pid.cast_signed().max(0))
        && is_suspended(pid)
        && system::may_have_open(pid, proof)
    {
        let _ = rustix::process::kill_process(process, rustix::process::Signal::CONT);
    }
}

/// `text` as one word of a shell line.
pub(crate) fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
