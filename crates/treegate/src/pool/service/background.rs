//! A sandboxed command that goes on beside a slot's jobs, in a folder of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use super::{Address, FOLDER};
use crate::cancel::CancelToken;
use crate::error::{Context, Result};
use crate::event::Quiet;
use crate::exec::{Invocation, View};
use crate::ids::RunId;
use crate::net::Entrance;
use crate::pool::grant::{Files, Grant};
use crate::pool::invoke::{Command, Rights, invocation};
use crate::pool::{Lease, Preparation};
use crate::process::{Exit, Limits, Log, Streams};
use crate::sandbox::Sandbox;
use crate::{fs, worktree};

/// A new folder in a slot, with `tmp` and `cache` in it. It goes when this is dropped.
pub(super) struct Scratch {
    pub path: PathBuf,
    trash: PathBuf,
}

/// One of a service's commands.
pub(super) struct Script<'a> {
    pub argv: Vec<OsString>,
    pub variables: &'a BTreeMap<String, String>,
    /// The server that a preset's script is about. Such a script has no use for the project's files.
    pub installed: Option<&'a Path>,
    /// What it finds on its loopback.
    pub services: Vec<Address>,
    pub log: &'a Path,
}

/// It is stopped when this is dropped.
pub(super) struct Background {
    pub entrance: Entrance,
    cancel: CancelToken,
    thread: Option<JoinHandle<io::Result<Exit>>>,
}

impl Scratch {
    pub fn new(lease: &Lease) -> Result<Self> {
        let path = lease.dir().join(FOLDER).join(RunId::random().as_str());
        ["tmp", "cache"].iter().try_for_each(|it| fs::own_dir(&path.join(it)))?;
        Ok(Self { path, trash: lease.pool.trash() })
    }

    /// What the scripts know as `$TMPDIR`.
    pub fn tmp(&self) -> PathBuf {
        self.path.join("tmp")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = worktree::discard(&self.path, &self.trash);
    }
}

impl Background {
    pub fn start(
        script: Script<'_>,
        scratch: &Scratch,
        (lease, sandbox): (&Lease, &Sandbox),
        with: &Preparation<'_>,
    ) -> Result<Self> {
        let entrance = Entrance::default();
        let view = View { outer: scratch.path.clone(), ..lease.view().clone() };
        let line = script.argv.join("\n".as_ref()).to_string_lossy().into_owned();
        let files =
            if script.installed.is_some() { Files::None(&view) } else { Files::Copy(&view) };
        let mut grant = Grant::for_service((files, line), script.installed, sandbox, lease, with);
        grant.services = script.services;
        let variables = script.variables.iter().map(|(name, it)| (name.clone(), it.into()));
        let command = Command {
            argv: script.argv,
            dir: Path::new(""),
            variables: variables.collect(),
            rights: Rights::Confined(grant.entered_by(&entrance).into()),
            streams: Streams::Shared { to_stderr: false, copy: None },
            timeout: None,
            trace: None,
        };
        let (made, _) = invocation(lease, sandbox, command, with)?;

        // The thread outlives every borrow of the slot, so it has its own of all that an invocation refers to.
        let Invocation { argv, dir, isolation, mounts, environment, network, limits, .. } = made;
        let lock = limits.lock.try_clone_to_owned().at("lock", lease.dir())?;
        let cancel = with.cancel.child();
        let stop = cancel.clone();
        let secrets = with.secrets.clone();
        let sandbox = sandbox.clone();
        let log = script.log.to_owned();
        let thread = std::thread::spawn(move || {
            let log = Log::create(&log, &Quiet, &secrets).map_err(io::Error::other)?;
            let limits = Limits { timeout: None, cancel: &stop, lock: lock.as_fd(), trace: None };
            let streams = Streams::Log(&log);
            let view = &view;
            sandbox.run(&Invocation {
                argv,
                dir,
                view,
                isolation,
                mounts,
                environment,
                network,
                streams,
                limits,
            })
        });
        Ok(Self { entrance, cancel, thread: Some(thread) })
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// How it has ended, once it has. This tells it only once.
    pub fn ending(&mut self) -> Option<io::Result<Exit>> {
        let thread = self.thread.take_if(|it| it.is_finished())?;
        Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.cancel.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
