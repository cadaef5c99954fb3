//! Gates and confined workers in namespaces of their own, through the `bwrap` program.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use bstr::ByteSlice;

use super::policy::Source;
use super::{Access, Executor, Job, Overlay, Policy};
use crate::process::{self, Exit, Supervised};

const ISOLATION: &[&str] = &[
    "--die-with-parent",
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

/// Bubblewrap fails to start if any program on the machine removes a mount at that very moment.
const TRIES: usize = 3;

#[derive(Clone)]
pub(crate) struct Bubblewrap(pub(super) PathBuf);

/// One unlucky start must not be taken to mean that it never works, since workers would then go unfenced.
fn any_try<T>(attempt: impl Fn(usize) -> Result<T, String>) -> Result<T, String> {
    (1..TRIES).fold(attempt(0), |result, number| result.or_else(|_| attempt(number)))
}

impl Bubblewrap {
    /// Starts it for real: it is often installed where user namespaces are forbidden.
    pub fn find() -> Result<Self, String> {
        any_try(|_| Self::start_once())
    }

    fn start_once() -> Result<Self, String> {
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

    /// It takes Linux 5.11, and a file system that can mark a folder as opaque.
    pub fn try_overlay(&self, scratch: &Path) -> Result<(), String> {
        any_try(|number| self.try_overlay_once(&scratch.join(number.to_string())))
    }

    fn try_overlay_once(&self, scratch: &Path) -> Result<(), String> {
        let (lower, upper, mut policy) =
            (scratch.join("lower"), scratch.join("upper"), Policy::default());
        std::fs::create_dir_all(lower.join("folder")).map_err(|error| error.to_string())?;
        let overlay =
            Overlay { lower: vec![lower.clone()], upper: upper.clone(), scratch: scratch.into() };
        policy.show_overlay(overlay, &lower);
        let mut command = process::helper(&self.0);
        command
            .args(["--ro-bind", "/", "/"])
            .args(mount_options(&policy))
            .arg("--chdir")
            .arg(&lower);
        command.args([
            "--",
            "/bin/sh",
            "-c",
            "PATH=$PATH:/usr/bin:/bin; rmdir folder && mkdir folder",
        ]);
        let output = mount_overlays(&mut command, &policy).and_then(|()| command.output());
        match output.map_err(|error| {
            format!("an overlay cannot be mounted in the pool's folder: {error}")
        })? {
            _ if crate::fs::is_opaque(&upper.join("folder")) => Ok(()),
            output => Err(format!(
                "overlays do not work in the pool's folder. {}",
                output.stderr.to_str_lossy()
            )
            .trim()
            .into()),
        }
    }

    /// Runs `argv` under the options that `mounts` gives. A mount fails if its file is replaced at
    /// that very moment, so a start that did not get as far as making a folder in `tmp` is repeated.
    /// The command knows that folder as `seen_tmp`.
    pub fn start(
        &self,
        mounts: impl Fn() -> Vec<OsString>,
        (dir, argv): (&Path, &[OsString]),
        (tmp, seen_tmp): (&Path, &Path),
        run: impl Fn(&[OsString]) -> io::Result<Exit>,
    ) -> io::Result<Exit> {
        let marker = seen_tmp.join(".started");
        let end = [
            OsStr::new("--dir"),
            marker.as_os_str(),
            "--chdir".as_ref(),
            dir.as_os_str(),
            "--".as_ref(),
        ];
        let mut tries = 0;
        loop {
            let _ = std::fs::remove_dir(tmp.join(".started"));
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
            if started || exit != Exit::Code(1) || tries == TRIES {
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
            let mut args = isolated(&job.policy);
            args.push("--new-session".into());
            args.extend(
                for_loader()
                    .flat_map(|(name, value)| ["--setenv".into(), name.into(), value.into()]),
            );
            args.extend((!job.network).then(|| "--unshare-net".into()));
            args
        };
        job.mounted.store(true, Ordering::Relaxed);
        self.start(
            mounts,
            (&job.dir, &job.argv),
            (&job.policy.real_path(job.tmp), job.tmp),
            |line| {
                let mut supervised = job.prepare(line)?;
                for_loader().for_each(|(name, _)| _ = supervised.command.env_remove(name));
                supervised.command.current_dir("/");
                run_with_overlays(supervised, &job.policy)
            },
        )
    }
}

/// The options for a command that sees only what `policy` allows.
pub(super) fn isolated(policy: &Policy) -> Vec<OsString> {
    let masks = host_sockets(policy)
        .into_iter()
        .flat_map(|it| ["--ro-bind".into(), "/dev/null".into(), it.into()]);
    ISOLATION.iter().map(OsString::from).chain(mount_options(policy)).chain(masks).collect()
}

/// Runs bubblewrap with the overlays of `policy` mounted.
pub(super) fn run_with_overlays(
    mut bubblewrap: Supervised<'_>,
    policy: &Policy,
) -> io::Result<Exit> {
    mount_overlays(&mut bubblewrap.command, policy)?;
    let is_over = Arc::new(Mutex::new(false));
    #[cfg(target_os = "linux")]
    if policy.overlays().next().is_some() {
        let overlays = policy.overlays().map(|(place, it)| (place.clone(), it.clone()));
        bubblewrap.listeners.push(super::rename::assistant(overlays.collect(), is_over.clone()));
    }
    let exit = bubblewrap.run();
    *is_over.lock().unwrap_or_else(PoisonError::into_inner) = true;
    for (_, overlay) in policy.overlays() {
        // If this fails, the next mount tries again and reports it.
        let _ = overlay.remove_work_folder();
    }
    exit
}

fn mount_overlays(command: &mut Command, policy: &Policy) -> io::Result<()> {
    super::overlay::mount_for(command, &policy.overlays().map(|(_, it)| it).collect::<Vec<_>>())
}

pub(super) fn mount_options(policy: &Policy) -> Vec<OsString> {
    let (mut args, mut last) = (Vec::<OsString>::new(), Vec::new());
    for (path, access) in policy.rules() {
        let already_hidden =
            path.parent().and_then(|parent| policy.access(parent)) == Some(Access::Hidden);
        match (access, policy.source(path)) {
            (_, Source::Overlay(overlay)) => {
                args.extend(["--bind".into(), overlay.mount_point().into(), path.into()]);
            }
            (Access::Read, Source::Bound(source)) => {
                args.extend(["--ro-bind-try".into(), source.into(), path.into()]);
            }
            (Access::Write, Source::Bound(source)) => {
                args.extend(["--bind".into(), source.into(), path.into()]);
            }
            (Access::Hidden, _) if already_hidden || !path.exists() => {}
            (Access::Hidden, _) if path.is_dir() => {
                args.extend(["--tmpfs".into(), path.into()]);
                // Only at the end, since the mounts inside it need their folders made.
                last.extend(["--remount-ro".into(), path.into()]);
            }
            (Access::Hidden, _) => {
                args.extend(["--dev-bind".into(), "/dev/null".into(), path.into()])
            }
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
        .filter(|path| path.metadata().is_ok_and(|file| file.file_type().is_socket()))
        .flat_map(|path| policy.places_of(&path))
        .filter(reachable)
        .collect()
}
