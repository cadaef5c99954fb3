//! `--detach`. The program starts itself again with the same arguments. The second process begins
//! the run, prints its id and lets go of the terminal, and only then does the first one exit.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use rustix::stdio;
use treegate::{Outcome, Workspace};

use crate::failure::Done;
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
        return start_second_process();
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

/// The second process writes a byte to its standard input once the run has begun. If it ends without
/// that, it has printed why.
fn start_second_process() -> Done {
    let (mut line, far_end) = UnixStream::pair()?;
    #[allow(clippy::disallowed_methods, reason = "this starts nothing but treegate itself")]
    let mut child = Command::new(std::env::current_exe()?)
        .arg(format!("--{SECOND_PROCESS}"))
        .args(std::env::args_os().skip(1))
        .stdin(OwnedFd::from(far_end))
        .spawn()?;
    if line.read_exact(&mut [0]).is_ok() {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(child.wait()?.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into())
}
