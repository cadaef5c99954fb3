//! `--detach`. The program starts itself again with the same arguments. The second process begins
//! the run, prints its id and lets go of the terminal, and only then does the first one exit.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Output};

use rustix::stdio;
use treegate::{Outcome, Workspace};

use crate::failure::{Done, Failure};
use crate::session::Session;

/// The hidden option that tells the second process what it is.
pub const SECOND_PROCESS: &str = "as-detached";

/// Has a process of its own make `call`, which is to make one run or pipeline.
pub fn detach<T: Send + 'static>(
    session: &Session,
    workspace: Workspace,
    call: impl FnOnce(&Workspace) -> treegate::Result<T> + Send + 'static,
) -> Done {
    if !session.is_detached {
        return start_second_process(&session.handed_on);
    }
    let started = match workspace.start(call) {
        Ok(started) => started,
        Err(error) => return session.conclude(Err(error)),
    };
    let _ = rustix::process::setsid();
    let id = started.run().to_string();
    let mut report = workspace.show(&id).ok();
    // A quick run may be over already, which is for `wait` to tell.
    report.iter_mut().for_each(|it| (it.outcome, it.error) = (Outcome::Running, None));
    session.print_outcome(&report, || format!("{id}\n"));
    if let Ok(nowhere) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (stdio::dup2_stdout(&nowhere), stdio::dup2_stderr(&nowhere));
    }
    let _ = rustix::io::write(stdio::stdin(), b"!");
    // The history has the outcome.
    let _ = started.join();
    Ok(ExitCode::SUCCESS)
}

/// Detaches `do` or `continue`, whose `words` are given, in the checkout at `root`. Returns whether
/// the run has begun, and the JSON that was printed.
pub fn start_agent(
    root: &Path,
    words: &[String],
    prompt: &str,
) -> Result<(bool, serde_json::Value), Failure> {
    let words = words.iter().map(String::as_str).chain(["--detach", "-"]);
    let output = call_apart(root, words, prompt)?;
    Ok((output.status.success(), serde_json::from_slice(&output.stdout)?))
}

/// Has a process of its own carry out a command with `--json`, as if started in `dir`. That process
/// has no terminal, and goes on if this one ends.
#[allow(unsafe_code, reason = "the standard library has no stable call that starts a new session")]
pub fn call_apart(
    dir: &Path,
    words: impl IntoIterator<Item = impl AsRef<OsStr>>,
    input: &str,
) -> std::io::Result<Output> {
    // From a pipe, it would take half a prompt for the whole if this process ended while writing.
    let file = tempfile::tempfile()?;
    file.write_all_at(input.as_bytes(), 0)?;
    let mut command = own_program()?;
    command.arg("-C").arg(dir).arg("--json").args(words).stdin(file);
    // SAFETY: It makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command.output()
}

pub fn own_program() -> std::io::Result<Command> {
    #[allow(clippy::disallowed_methods, reason = "this starts nothing but treegate itself")]
    std::env::current_exe().map(Command::new)
}

/// The second process gets the `prompt` on its standard input, and writes a byte there once the run has
/// begun. If it ends without that, it has printed why.
fn start_second_process(prompt: &str) -> Done {
    let (mut line, far_end) = UnixStream::pair()?;
    let mut child = own_program()?
        .arg(format!("--{SECOND_PROCESS}"))
        .args(std::env::args_os().skip(1))
        .stdin(OwnedFd::from(far_end))
        .spawn()?;
    let _ = line.write_all(prompt.as_bytes()).and_then(|()| line.shutdown(Shutdown::Write));
    if line.read_exact(&mut [0]).is_ok() {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(child.wait()?.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into())
}
