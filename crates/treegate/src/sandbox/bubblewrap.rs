//! Commands in namespaces of their own, through the `bwrap` program.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bstr::ByteSlice;

use super::apparmor;
use crate::exec::{Access, Invocation, Isolation, Mounts, Overlay, Source, mount_for};
use crate::periodic::meanwhile;
use crate::process::{self, Exit, Supervised, Target};

const ISOLATION: &[&str] = &[
    "--die-with-parent",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--cap-drop",
    "ALL",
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

/// PostgreSQL and others refuse to run as root, and as a user whom `/etc/passwd` does not name.
const AS_NOBODY: [&str; 5] = ["--unshare-user", "--uid", "65534", "--gid", "65534"];

/// Bubblewrap fails to start if any program on the machine removes a mount at that very moment.
const TRIES: usize = 3;
const TIDYING: Duration = Duration::from_millis(20);
/// The folder that it makes in a command's `tmp` once the mounts are in place.
const STARTED: &str = ".started";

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
        command.args(["--ro-bind", "/", "/"]).args(ISOLATION);
        match command.args(["--unshare-net", "--", "/bin/sh", "-c", ":"]).output() {
            Ok(output) if output.status.success() => Ok(Self(program)),
            Ok(output) => {
                let words = output.stderr.to_str_lossy();
                let cure = apparmor::for_bubblewrap(&program, &words).unwrap_or_default();
                Err(format!("bubblewrap cannot start: {}{cure}", words.trim()))
            }
            Err(error) => Err(format!("bubblewrap cannot start: {error}")),
        }
    }

    /// It takes Linux 5.11, and a file system that can mark a folder as opaque.
    pub fn try_overlay(&self, scratch: &Path) -> Result<(), String> {
        any_try(|number| self.try_overlay_once(&scratch.join(number.to_string())))
    }

    fn try_overlay_once(&self, scratch: &Path) -> Result<(), String> {
        let lower = scratch.join("lower");
        let upper = scratch.join("upper");
        let mut mounts = Mounts::default();
        std::fs::create_dir_all(lower.join("folder")).map_err(|error| error.to_string())?;
        let overlay =
            Overlay { lower: vec![lower.clone()], upper: upper.clone(), scratch: scratch.into() };
        mounts.show_overlay(overlay, &lower);
        let mut command = process::helper(&self.0);
        command
            .args(["--ro-bind", "/", "/"])
            .args(mount_options(&mounts, &[]))
            .arg("--chdir")
            .arg(&lower);
        command.args([
            "--",
            "/bin/sh",
            "-c",
            "PATH=$PATH:/usr/bin:/bin; rmdir folder && mkdir folder",
        ]);
        let output = mount_first(&mut command, &mounts, &[]).and_then(|()| command.output());
        match output.map_err(|error| {
            let cure = apparmor::for_overlays().unwrap_or_default();
            format!("an overlay cannot be mounted in the pool's folder: {error}{cure}")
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

    /// A mount fails if its file is replaced at that very moment, so a start that did not get as far as
    /// making a folder in the command's `tmp` is repeated.
    pub(super) fn run(&self, invocation: &Invocation<'_>) -> io::Result<Exit> {
        let tmp = invocation.view.real_tmp();
        let mut tries = 0;
        let mut fleeting = invocation.mounts.fleeting();
        loop {
            let _ = std::fs::remove_dir(tmp.join(STARTED));
            let clock = invocation.view.outer.join("clock");
            let before = crate::fs::settle(&clock).map_err(io::Error::other)?;
            let exit = self.run_once(invocation, fleeting);
            // The command can remove the marker, but not the trace of that in `tmp`.
            let started = crate::fs::Stat::of(&tmp).is_none_or(|stat| stat.stamp.changed > before);
            tries += 1;
            match exit {
                // Some systems let no program but bubblewrap mount.
                Err(_) if !started && !fleeting.is_empty() => {
                    fleeting = &[];
                    tries = 0;
                }
                Ok(Exit::Code(1)) if !started && tries < TRIES => {}
                exit => return exit,
            }
        }
    }

    /// Treegate itself mounts the `own` files. Where that is left to bubblewrap, and a file goes at that
    /// very moment, the empty one that bubblewrap makes is removed again.
    fn run_once(&self, invocation: &Invocation<'_>, own: &[PathBuf]) -> io::Result<Exit> {
        let mounts = &invocation.mounts;
        let run = || match invocation.network.gateway() {
            #[cfg(target_os = "linux")]
            Some(gateway) => {
                let (loopback, pipes) = super::loopback::pipes()?;
                let mut process = self.process(invocation, own, &pipes.options())?;
                pipes.pass_to(&mut process.command);
                let (opened, exit) = crate::beside::beside(
                    || loopback.open(gateway),
                    || run_with_mounts(process, mounts, own),
                );
                opened.and(exit)
            }
            _ => run_with_mounts(self.process(invocation, own, &[])?, mounts, own),
        };
        if own == mounts.fleeting() {
            return run();
        }
        let tidy = || {
            for file in mounts.fleeting() {
                if file.metadata().is_ok_and(|it| it.len() == 0) {
                    let _ = std::fs::remove_file(file);
                }
            }
        };
        let exit = meanwhile(TIDYING, tidy, run);
        tidy();
        exit
    }

    fn process<'a>(
        &self,
        invocation: &Invocation<'a>,
        own: &[PathBuf],
        options: &[OsString],
    ) -> io::Result<Supervised<'a>> {
        let Invocation { argv, dir, view, isolation, mounts, environment, network, .. } =
            invocation;
        let mut line = [&[OsString::from(&self.0)], options].concat();
        let seen_tmp = match isolation {
            // With no namespace but that of mounts, terminals, signals and an agent's own sandbox work as outside.
            Isolation::Fenced => {
                line.extend(["--dev-bind", "/", "/"].map(OsString::from));
                line.extend(mount_options(mounts, own));
                line.extend(super::ssh::config_mounts(&view.real_tmp()));
                view.real_tmp()
            }
            Isolation::Confined { .. } | Isolation::Service => {
                line.extend(isolated(mounts));
                line.extend((!isolation.keeps_terminal()).then(|| "--new-session".into()));
                if *isolation == Isolation::Service {
                    line.extend(AS_NOBODY.iter().map(OsString::from));
                }
                line.extend((!network.is_host()).then(|| "--unshare-net".into()));
                view.tmp.clone()
            }
        };
        // These make the loader run other code, so they are set only inside the sandbox.
        let for_loader =
            || environment.all().filter(|(name, _)| name.as_bytes().starts_with(b"LD_"));
        for (name, value) in for_loader() {
            line.extend(["--setenv".into(), name.into(), value.into()]);
        }
        line.extend(["--dir".into(), seen_tmp.join(STARTED).into()]);
        line.extend(["--chdir".into(), dir.into(), "--".into()]);
        line.extend(argv.iter().cloned());

        let mut process = invocation.process(&line)?;
        // Bubblewrap itself starts outside the slot, so that it loads nothing from there.
        process.command.current_dir("/");
        process.is_wrapper = true;
        for (name, _) in for_loader() {
            process.command.env_remove(name);
        }
        if isolation.keeps_terminal() {
            process.target = Target::Namespace;
            #[cfg(target_os = "linux")]
            super::shield::apply(&mut process.command)?;
        }
        Ok(process)
    }
}

/// The options for a command that sees only what `mounts` allow.
fn isolated(mounts: &Mounts) -> Vec<OsString> {
    let masks = host_sockets(mounts)
        .into_iter()
        .flat_map(|it| ["--ro-bind".into(), "/dev/null".into(), it.into()]);
    // Bubblewrap's own root starts empty.
    let sealed = ["--remount-ro", "/"].map(OsString::from);
    let options = ISOLATION.iter().map(OsString::from).chain(mount_options(mounts, &[]));
    options.chain(masks).chain(sealed).collect()
}

/// Runs bubblewrap with the overlays of `mounts` and the `files` mounted.
fn run_with_mounts(
    mut bubblewrap: Supervised<'_>,
    mounts: &Mounts,
    files: &[PathBuf],
) -> io::Result<Exit> {
    mount_first(&mut bubblewrap.command, mounts, files)?;
    let is_over = Arc::new(Mutex::new(false));
    #[cfg(target_os = "linux")]
    if !mounts.overlays().is_empty() {
        let overlays = mounts.overlays().into_iter().map(|(place, it)| (place.into(), it.clone()));
        bubblewrap.listeners.push(super::rename::assistant(overlays.collect(), is_over.clone()));
    }
    let exit = bubblewrap.run();
    *is_over.lock().unwrap_or_else(PoisonError::into_inner) = true;
    for (_, overlay) in mounts.overlays() {
        // If this fails, the next mount tries again and reports it.
        let _ = overlay.remove_work_folder();
    }
    exit
}

fn mount_first(command: &mut Command, mounts: &Mounts, files: &[PathBuf]) -> io::Result<()> {
    mount_for(command, &mounts.overlays().into_iter().map(|(_, it)| it).collect::<Vec<_>>(), files)
}

/// It leaves out the files that are `mounted` already.
fn mount_options(mounts: &Mounts, mounted: &[PathBuf]) -> Vec<OsString> {
    let mut args = Vec::<OsString>::new();
    let mut last = Vec::new();
    for (path, access) in mounts.rules().filter(|(path, _)| mounted.iter().all(|it| it != *path)) {
        let already_hidden =
            path.parent().and_then(|parent| mounts.access(parent)) == Some(Access::Hidden);
        match (access, mounts.source(path)) {
            (_, Source::Overlay(overlay, part)) => {
                args.extend([
                    "--bind".into(),
                    overlay.mount_point().join(part).into(),
                    path.into(),
                ]);
            }
            (_, Source::StandIn(Some(overlay))) => {
                args.extend(["--bind".into(), overlay.mount_point().into(), path.into()]);
            }
            (_, Source::StandIn(None)) => args.extend(["--tmpfs".into(), path.into()]),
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
    for (place, target) in mounts.hidden_links() {
        args.extend(["--symlink".into(), target.into(), place.into()]);
    }
    [args, last].concat()
}

/// The sockets that the gate could otherwise reach: a read-only mount does not stop a connection.
fn host_sockets(mounts: &Mounts) -> std::collections::BTreeSet<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let named = table.lines().filter_map(|line| line.find(" /").map(|start| &line[start + 1..]));
    let reachable = |path: &PathBuf| mounts.access(path) == Some(Access::Read);
    named
        .filter_map(|path| Path::new(OsStr::from_bytes(path)).canonicalize().ok())
        .filter(|path| path.metadata().is_ok_and(|file| file.file_type().is_socket()))
        .flat_map(|path| mounts.places_of(&path))
        .filter(reachable)
        .collect()
}
