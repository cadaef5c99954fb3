//! The user's own login files, as one start of an agent finds them.
//!
//! Codex and Gemini take no lock for a refresh. So while a token is due, one agent gets a head start, and
//! the others wait until it has had its chance to refresh.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::content::Content;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs;

/// An agent that has not refreshed a token by then has no use for it.
const HEAD_START: Duration = Duration::from_secs(20);
/// How long it can take for another session's refresh to end, once ours has been refused.
const OTHERS_REFRESH: Duration = Duration::from_secs(2);
const PERIOD: Duration = Duration::from_millis(50);

pub(crate) struct StoredLogin {
    files: Vec<PathBuf>,
    at_start: Vec<Option<Content>>,
    /// The locked folder of the files, for as long as the others wait for this agent.
    lead: Option<(File, Instant)>,
}

impl StoredLogin {
    /// Returns when the agent may start.
    pub(crate) fn await_turn(files: Vec<PathBuf>, cancel: &CancelToken) -> Result<Self> {
        let mut login = Self { files, at_start: Vec::new(), lead: None };
        let folder = login.files.first().and_then(|it| File::open(it.parent()?).ok());
        if let Some(folder) = folder.filter(|_| login.is_due()) {
            if folder.try_lock().is_ok() {
                login.lead = Some((folder, Instant::now()));
            } else {
                let began = Instant::now();
                let is_led = || matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock));
                while began.elapsed() < HEAD_START && login.is_due() && is_led() {
                    cancel.pause(PERIOD)?;
                }
                let _ = folder.unlock();
            }
        }
        login.at_start = login.read();
        Ok(login)
    }

    /// Lets the others start once nothing is due, or the model `has_answered` all the same.
    pub fn tend(&mut self, has_answered: bool) {
        let is_over =
            |since: &Instant| has_answered || since.elapsed() > HEAD_START || !self.is_due();
        if self.lead.as_ref().is_some_and(|(_, since)| is_over(since)) {
            self.give_up_lead();
        }
    }

    /// Whether this is the agent that is expected to refresh a token, and has not yet done so.
    pub fn has_lead(&self) -> bool {
        self.lead.is_some()
    }

    /// For an agent whose login was refused: whether there is a newer one than it started with.
    pub fn was_renewed(&mut self, cancel: &CancelToken) -> Result<bool> {
        self.give_up_lead();
        let began = Instant::now();
        let was_due = self.at_start.iter().flatten().any(|it| it.is_due(SystemTime::now()));
        while was_due && self.read() == self.at_start && began.elapsed() < OTHERS_REFRESH {
            cancel.pause(PERIOD)?;
        }
        Ok(self.read() != self.at_start)
    }

    /// Closing is not enough while a child that another thread forked shares the descriptor.
    fn give_up_lead(&mut self) {
        if let Some((folder, _)) = self.lead.take() {
            let _ = folder.unlock();
        }
    }

    fn is_due(&self) -> bool {
        self.read().iter().flatten().any(|it| it.is_due(SystemTime::now()))
    }

    fn read(&self) -> Vec<Option<Content>> {
        self.files.iter().map(|it| Content::read(&fs::canonical(it))).collect()
    }
}

impl Drop for StoredLogin {
    fn drop(&mut self) {
        self.give_up_lead();
    }
}
