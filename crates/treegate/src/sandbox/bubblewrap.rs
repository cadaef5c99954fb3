//! Gates in namespaces of their own, through the `bwrap` program.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use bstr::ByteSlice;

use super::{Access, Executor, Job, Policy};
use crate::process::{self, Exit};

const ISOLATION: &[&str] = &[
    "--die-with-parent",
    "--new-session",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--cap-drop",
    "ALL",
    "--ro-bind",
    "/",
    "/",
    "--dev",
    "/dev",
    "--proc",
    "/proc",
    "--tmpfs",
    "/tmp",
    // Root needs no capability to write here.
    "--ro-bind",
    "/proc/sys",
    "/proc/sys",
];

#[derive(Clone)]
pub(super) struct Bubblewrap(PathBuf);

impl Bubblewrap {
    /// Starts it for real: it is often installed where user namespaces are forbidden.
    pub fn probe() -> Result<Self, String> {
        let program = which::which("bwrap").map_err(|_| "bubblewrap is not installed")?;
        let mut command = process::helper(&program);
        match command.args(ISOLATION).args(["--unshare-net", "--", "/bin/sh", "-c", ":"]).output() {
            Ok(output) if output.status.success() => Ok(Self(program)),
            Ok(output) => {
                Err(format!("bubblewrap cannot start: {}", output.stderr.to_str_lossy().trim()))
            }
            Err(error) => Err(format!("bubblewrap cannot start: {error}")),
        }
    }

    /// Runs `argv` under the options that `mounts` gives. A mount fails if its file is replaced at
    /// that very moment, so a start that did not get as far as making a folder in `tmp` is repeated.
    pub fn start(
        &self,
        mounts: impl Fn() -> Vec<OsString>,
        (dir, argv): (&Path, &[OsString]),
        tmp: &Path,
        run: impl Fn(&[OsString]) -> io::Result<Exit>,
    ) -> io::Result<Exit> {
        let marker = tmp.join(".started");
        let end = [
            OsStr::new("--dir"),
            marker.as_os_str(),
            "--chdir".as_ref(),
            dir.as_os_str(),
            "--".as_ref(),
        ];
        let mut tries = 0;
        loop {
            let _ = std::fs::remove_dir(&marker);
            let before =
                crate::fs::settle(&tmp.with_file_name("clock")).map_err(io::Error::other)?;
            let line = [
                vec![self.0.clone().into()],
                mounts(),
                end.map(OsString::from).into(),
                argv.into(),
            ];
            let exit = run(&line.concat())?;
            // The command can remove the marker, but not the trace of that in `tmp`.
            let started = crate::fs::Stat::of(tmp).is_none_or(|stat| stat.stamp.changed > before);
            tries += 1;
            if started || exit != Exit::Code(1) || tries == 3 {
                return Ok(exit);
            }
        }
    }
}

impl Executor for Bubblewrap {
    fn name(&self) -> &str {
        "bubblewrap"
    }

    fn execute(&self, job: &Job<'_>) -> io::Result<Exit> {
        // These make the loader run other code, so they are set only inside the sandbox.
        let for_loader = || job.env().filter(|(name, _)| name.as_bytes().starts_with(b"LD_"));
        let mounts = || {
            let mut args: Vec<OsString> = ISOLATION.iter().map(OsString::from).collect();
            args.extend(
                for_loader()
                    .flat_map(|(name, value)| ["--setenv".into(), name.into(), value.into()]),
            );
            args.extend((!job.network).then(|| "--unshare-net".into()));
            args.extend(mount_options(&job.policy));
            for socket in host_sockets(&job.policy) {
                args.extend(["--ro-bind".into(), "/dev/null".into(), socket.into()]);
            }
            args
        };
        job.mounted.store(true, Ordering::Relaxed);
        self.start(mounts, (&job.dir, &job.argv), job.tmp, |line| {
            let mut supervised = job.prepare(line)?;
            for_loader().for_each(|(name, _)| _ = supervised.command.env_remove(name));
            supervised.command.current_dir("/");
            supervised.run()
        })
    }
}

pub(super) fn mount_options(policy: &Policy) -> Vec<OsString> {
    let (mut args, mut last) = (Vec::<OsString>::new(), Vec::new());
    for (path, access) in policy.rules() {
        let already_hidden =
            path.parent().and_then(|parent| policy.access(parent)) == Some(Access::Hidden);
        match access {
            Access::Read => args.extend(["--ro-bind-try".into(), path.into(), path.into()]),
            Access::Write => args.extend(["--bind".into(), path.into(), path.into()]),
            Access::Hidden if already_hidden || !path.exists() => {}
            Access::Hidden if path.is_dir() => {
                args.extend(["--tmpfs".into(), path.into()]);
                // Only at the end, since the mounts inside it need their folders made.
                last.extend(["--remount-ro".into(), path.into()]);
            }
            Access::Hidden => args.extend(["--dev-bind".into(), "/dev/null".into(), path.into()]),
        }
    }
    for (place, target) in policy.hidden_links() {
        args.extend(["--symlink".into(), target.into(), place.into()]);
    }
    [args, last].concat()
}

/// The sockets that the gate could otherwise reach: a read-only mount does not stop a connection.
fn host_sockets(policy: &Policy) -> std::collections::BTreeSet<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let named = table.lines().filter_map(|line| line.find(" /").map(|start| &line[start + 1..]));
    let reachable = |path: &PathBuf| match policy.access(path) {
        Some(access) => access == Access::Read,
        None => !path.starts_with("/tmp") && !path.starts_with("/dev"),
    };
    named
        .filter_map(|path| Path::new(OsStr::from_bytes(path)).canonicalize().ok())
        .filter(|path| {
            reachable(path) && path.metadata().is_ok_and(|file| file.file_type().is_socket())
        })
        .collect()
}
