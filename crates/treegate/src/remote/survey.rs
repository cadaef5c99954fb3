//! When to ask a cluster about every file. That takes long for a large tree, so it is done once an
//! hour, and by one run while the others wait. The first run then also sends the tree for them all.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::upload::Search;
use crate::cancel::CancelToken;
use crate::config::RemoteSettings;
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::ids::short_name;

/// How long a cluster is relied on to keep a file that it was asked about.
const LIFETIME: Duration = Duration::from_secs(60 * 60);

pub(super) struct Survey {
    /// Its time is that of the last survey.
    mark: PathBuf,
    /// It is held while this run has the job.
    lock: Cell<Option<Lock>>,
}

impl Survey {
    pub fn join(folder: &Path, settings: &RemoteSettings, cancel: &CancelToken) -> Result<Self> {
        let name = short_name(format!("{}/{}", settings.endpoint, settings.instance).as_bytes());
        let mark = folder.join(format!("survey-{name}"));
        let age = || mark.metadata().ok()?.modified().ok()?.elapsed().ok();
        let is_due = || age().is_none_or(|age| age > LIFETIME);
        let wait = || Lock::acquire_unless(&mark.with_extension("lock"), &mut || cancel.check());
        let lock = is_due().then(wait).transpose()?.filter(|_| is_due());
        Ok(Self { mark, lock: lock.into() })
    }

    pub fn search(&self) -> Search {
        let lock = self.lock.take();
        let search = if lock.is_some() { Search::Thorough } else { Search::Quick };
        self.lock.set(lock);
        search
    }

    /// To be called once the cluster has every file.
    pub fn finish(&self) -> Result<()> {
        self.lock.take().map_or(Ok(()), |_lock| fs::replace(&self.mark, b""))
    }
}
