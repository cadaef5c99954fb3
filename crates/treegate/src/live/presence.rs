//! What shows other processes that a run or a group is alive, and lets the user reach it.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

use super::mailbox::{Mailbox, Message, PERIOD};
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::Lock;
use crate::ids::RunId;
use crate::site::Site;

pub(crate) struct Presence {
    site: Arc<Site>,
    id: RunId,
    /// It is `None` once the end is recorded.
    lock: Mutex<Option<Lock>>,
    /// It is cancelled by a stop, and by nothing else.
    stop: CancelToken,
    /// The mailbox is served until this is dropped.
    _is_serving: Sender<()>,
}

impl Presence {
    /// A stop cancels `cancel`.
    pub fn begin(site: &Arc<Site>, id: &RunId, cancel: &CancelToken) -> Result<Self> {
        let lock = site.begin_run(id)?;
        let mailbox = Mailbox::open(&site.mailbox(id))?;
        let stop = CancelToken::new();
        let tokens = [stop.clone(), cancel.clone()];
        let handle = move |message| {
            match message {
                Message::Stop => tokens.iter().for_each(CancelToken::cancel),
                // Only a worker can ask for this.
                Message::Check => {}
            }
            None
        };
        let (is_serving, ended) = channel();
        std::thread::spawn(move || {
            while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                mailbox.serve(&handle);
            }
        });
        let lock = Mutex::new(Some(lock));
        Ok(Self { site: site.clone(), id: id.clone(), lock, stop, _is_serving: is_serving })
    }

    pub fn was_asked_to_stop(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Calls `record`, and lets go of the lock. If that fails, the lock's file stays behind, and makes
    /// the next command complete the record.
    pub fn end(&self, record: impl FnOnce() -> Result<()>) -> Result<()> {
        let lock = self.lock.lock().unwrap_or_else(PoisonError::into_inner).take();
        record()?;
        lock.map_or(Ok(()), |lock| self.site.end_run(&self.id, lock))
    }
}
