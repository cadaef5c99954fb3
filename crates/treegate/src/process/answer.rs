//! Waiting for a helper that talks to a server, and so may take any time.

use std::io::{Read, Seek, Write};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::periodic::Pace;

/// Runs `command` with this `input`, and ends it after the `limit`.
pub(crate) fn answer(
    mut command: Command,
    input: &[u8],
    limit: Duration,
    cancel: &CancelToken,
) -> Result<Output> {
    let program = command.get_program().to_string_lossy().into_owned();
    let failed = |error: std::io::Error| Error::refused(format!("cannot run {program}: {error}"));
    // A pipe would stay open for as long as a daemon that it has started, such as ssh's.
    let mut start = || {
        let [mut stdin, stdout, stderr] =
            [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
        stdin.write_all(input).and_then(|()| stdin.rewind())?;
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        Ok((command.spawn()?, [stdout, stderr]))
    };
    let (mut child, streams) = start().map_err(failed)?;
    let (began, pace) = (Instant::now(), Pace::new(Duration::from_millis(5)));
    let status = loop {
        if let Some(status) = child.try_wait().map_err(failed)? {
            break status;
        }
        let is_cancelled = cancel.pause(pace.interval()).is_err();
        if is_cancelled || began.elapsed() > limit {
            // Git removes its lock files on this signal.
            let process = rustix::process::Pid::from_child(&child);
            let _ = rustix::process::kill_process(process, rustix::process::Signal::TERM);
            let _ = child.wait();
            cancel.check()?;
            let limit = humantime::format_duration(limit);
            return Err(Error::refused(format!("{program} has not answered within {limit}")));
        }
    };
    let [stdout, stderr] = streams.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes).map_err(failed)
    });
    Ok(Output { status, stdout: stdout?, stderr: stderr? })
}
