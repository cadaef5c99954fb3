//! A client of the Remote Execution API, version 2. It knows nothing of gates.
//!
//! A [`Session`] turns git trees into a cluster's folders (`tracked`), sends what the cluster lacks
//! (`upload`), and has it execute an [`Action`]. Its calls block. The only runtime for asynchronous
//! code is that of its connection, on a thread of its own.

mod action;
mod connection;
mod credentials;
mod digest;
mod digests;
mod execution;
mod folder;
mod repair;
mod retry;
mod storage;
mod survey;
mod tracked;
mod tree_folder;
mod upload;

use std::cell::Cell;
use std::path::{Path, PathBuf};

pub(crate) use action::{Action, Executed, Finished};
use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use connection::Connection;
use credentials::Credentials;
pub(crate) use digest::Digest;
use digests::Digests;
pub(crate) use folder::{Entries, Folder, Node};
pub(crate) use repair::Repair;
use survey::Survey;
pub(crate) use tracked::Tracked;

use crate::cancel::CancelToken;
use crate::config::RemoteSettings;
use crate::error::{Context, Error, Result};
use crate::fs::{self, Lock};
use crate::ids::RunId;
use crate::site::Site;

/// Trees are walked by recursion, and git allows them to be thousands of folders deep.
const STACK: usize = 64 << 20;

/// A cluster, with all that it takes to call it.
pub(crate) struct Cluster {
    pub settings: RemoteSettings,
    credentials: Credentials,
}

/// One use of a cluster, for one action.
pub(crate) struct Session<'a> {
    pub tracked: Tracked<'a>,
    /// An empty folder, which is removed with the session.
    pub scratch: &'a Path,
    connection: &'a Connection<'a>,
    survey: Survey,
    /// Is told, in a few words, what is going on.
    tell: &'a dyn Fn(&str),
    has_stale_digests: Cell<bool>,
}

impl Cluster {
    /// It makes no call yet.
    pub fn new(settings: &RemoteSettings, checkout: &Path) -> Result<Self> {
        Ok(Self { settings: settings.clone(), credentials: Credentials::read(settings, checkout)? })
    }

    /// Tries the connection and the storage, and describes the cluster. It sends no file.
    pub fn check(&self) -> Result<String> {
        apart(|| {
            let cancel = CancelToken::new();
            let connection = Connection::open(self, "doctor", &cancel)?;
            connection.find_missing(&[Digest::of(b"treegate")])?;
            let ((major, minor), endpoint) =
                (connection.abilities.version, &self.settings.endpoint);
            Ok(format!("{endpoint} runs actions, with version {major}.{minor} of the protocol"))
        })
    }

    /// Connects, and calls `work`. It calls that once more if a digest that was kept turns out to be
    /// out of date, which is before anything has been executed.
    pub fn session<T: Send>(
        &self,
        (site, run): (&Site, &RunId),
        cancel: &CancelToken,
        tell: &(dyn Fn(&str) + Sync),
        work: impl Fn(&Session<'_>) -> Result<T> + Sync,
    ) -> Result<T> {
        apart(|| {
            let connection = &Connection::open(self, run.as_str(), cancel)?;
            let folder = site.state.join("remote");
            let mut may_go_again = true;
            loop {
                tell("getting the files ready for the cluster");
                let scratch = Scratch::new(&folder)?;
                let session = Session {
                    survey: Survey::join(&folder, &self.settings, cancel)?,
                    tracked: Tracked::new(Digests::open(&folder), &scratch.path, cancel),
                    scratch: &scratch.path,
                    connection,
                    tell,
                    has_stale_digests: false.into(),
                };
                let result = work(&session);
                if !(session.has_stale_digests.get() && std::mem::take(&mut may_go_again)) {
                    return result;
                }
                drop(session);
                Digests::discard(&folder);
            }
        })
    }

    /// `problem` completes a sentence that begins with the cluster.
    pub fn error(&self, problem: &str) -> Error {
        let endpoint = self.settings.endpoint.to_string();
        let message = self.credentials.redact(problem);
        Error::Remote { endpoint, message, report: None }
    }

    /// As [`error`](Self::error), for trouble that no other action would escape.
    fn outage(&self, problem: &str) -> Error {
        let endpoint = self.settings.endpoint.to_string();
        let message = self.credentials.redact(problem);
        Error::RemoteUnavailable { endpoint, message, report: None }
    }
}

impl Session<'_> {
    /// `problem` completes a sentence that begins with the cluster.
    pub fn error(&self, problem: &str) -> Error {
        self.connection.cluster.error(problem)
    }
}

/// Does `work` on a thread of its own, since the caller's may belong to another runtime.
fn apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work);
        let result = thread.at("start a thread for", "the cluster")?.join();
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// A folder that is in use for as long as the lock beside it is held.
struct Scratch {
    path: PathBuf,
    lock: Option<Lock>,
}

impl Scratch {
    /// It also removes those that killed runs have left.
    fn new(folder: &Path) -> Result<Self> {
        let all = folder.join("scratch");
        fs::own_dir(folder).and_then(|()| fs::own_dir(&all))?;
        for lock in fs::list(&all).iter().filter(|it| it.extension().is_some()) {
            drop(
                Lock::try_acquire(lock)?
                    .map(|it| Self { path: lock.with_extension(""), lock: Some(it) }),
            );
        }
        let path = all.join(RunId::random().as_str());
        let lock = Some(Lock::acquire(&path.with_extension("lock"))?);
        fs::own_dir(&path).map(|()| Self { path, lock })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_all(&self.path).map(|()| self.lock.take().map(Lock::remove));
    }
}
