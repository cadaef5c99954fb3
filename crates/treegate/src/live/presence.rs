//! What shows other processes that a run or a group is alive, and lets the user reach it.

use std::sync::{Arc, Mutex, PoisonError};

use super::mailbox::{Mailbox, Message};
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
    look: Arc<Mutex<dyn FnMut() + Send>>,
    /// The mailbox is served until this is dropped.
    mailbox: Arc<Mailbox>,
}

impl Presence {
    /// A stop cancels `cancel`. A prompt is offered to `take_prompt` until that accepts it.
    pub fn begin(
        site: &Arc<Site>,
        id: &RunId,
        cancel: &CancelToken,
        take_prompt: impl Fn(String) -> bool + Send + 'static,
    ) -> Result<Self> {
        let lock = site.begin_run(id)?;
        let mailbox = Arc::new(Mailbox::open(&site.mailbox(id))?);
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
        let served = mailbox.clone();
        let look = Arc::new(Mutex::new(move || {
            served.serve(&handle);
            served.offer_prompts(&take_prompt);
        }));
        let presence = Self {
            site: site.clone(),
            id: id.clone(),
            lock: Mutex::new(Some(lock)),
            stop,
            look: look.clone(),
            mailbox: mailbox.clone(),
        };
        std::thread::spawn(move || {
            mailbox.attend(|| look.lock().unwrap_or_else(PoisonError::into_inner)());
        });
        Ok(presence)
    }

    /// Deals with what is in the mailbox now.
    pub fn look(&self) {
        self.look.lock().unwrap_or_else(PoisonError::into_inner)();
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

impl Drop for Presence {
    fn drop(&mut self) {
        self.mailbox.close();
    }
}
