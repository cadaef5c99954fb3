//! Runs that are about to join the queue. The first gate run waits a moment for them, so that they
//! share it. A run that is alone never waits.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Queue;
use super::decide::QueueState;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::ids::RunId;
use crate::land::Lane;

/// A worker that has been at it for longer than this is not waited for.
const QUICK_WORK: Duration = Duration::from_millis(500);
/// No gate run waits longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// A run's notice that it is on its way. It is withdrawn when this is dropped.
pub(crate) struct Arrival {
    file: PathBuf,
    lock: Lock,
}

impl Arrival {
    pub fn announce(lane: &Lane, run: &RunId) -> Result<Self> {
        let file = lane.dir.join("arrivals").join(run.as_str());
        fs::own_dir(&file.with_file_name(""))?;
        Ok(Self { lock: Lock::acquire(&file)?, file })
    }

    /// While its worker runs, nobody knows when it will come.
    pub fn set_working(&self, is_working: bool) {
        let _ = self.lock.write(if is_working { b"w" } else { b"-" });
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

impl Queue<'_> {
    /// Whether a run that has not joined yet is expected at any moment.
    pub(super) fn expects_more(&self, state: &QueueState) -> bool {
        fs::list(&self.lane.dir.join("arrivals")).iter().any(|file| {
            let Some(run) = file.file_name().and_then(|name| RunId::parse(name.to_str()?)) else {
                return false;
            };
            let age =
                file.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            let patience = if std::fs::read(file).is_ok_and(|it| it == b"w") {
                QUICK_WORK
            } else {
                2 * LONGEST_WAIT
            };
            if age.is_some_and(|age| age > 2 * LONGEST_WAIT) && !Lock::is_held(file) {
                let _ = fs::remove_file(file);
            }
            state.position(&run).is_none()
                && age.is_none_or(|age| age < patience)
                && Lock::is_held(file)
        })
    }

    /// Waits until the runs that are expected have joined, or the last of the queue has waited enough.
    pub(super) fn linger(&self, run: &RunId, cancel: &CancelToken) -> Result<()> {
        // Each who joins takes the move over, so the wait is counted from the first one's arrival.
        let waited = |state: &QueueState| {
            let untested =
                state.members.iter().find(|it| it.trial.is_none()).map_or(run, |it| &it.run);
            self.ticket_file(untested).metadata().ok()?.created().ok()?.elapsed().ok()
        };
        let since = Instant::now();
        while let Some(state) = self.peek().filter(|state| self.expects_more(state))
            && waited(&state).unwrap_or_default().max(since.elapsed()) < LONGEST_WAIT
        {
            cancel.check()?;
            std::thread::sleep(Duration::from_millis(8));
        }
        Ok(())
    }
}
