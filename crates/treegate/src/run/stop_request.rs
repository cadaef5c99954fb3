//! How one process asks another to stop a run: it makes a file, and the other looks for it.

use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use crate::cancel::CancelToken;
use crate::ids::RunId;
use crate::site::Site;

const PERIOD: Duration = Duration::from_millis(50);

/// Cancels a token when a stop is requested, for as long as it lives.
pub(crate) struct StopListener {
    file: PathBuf,
    _is_alive: Sender<()>,
}

impl StopListener {
    /// `id` is that of a run or a pipeline.
    pub fn start(site: &Site, id: &RunId, cancel: &CancelToken) -> Self {
        let (file, cancel, (send, receive)) = (site.stop_path(id), cancel.clone(), channel());
        let listener = Self { file: file.clone(), _is_alive: send };
        std::thread::spawn(move || {
            while receive.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                if file.exists() {
                    return cancel.cancel();
                }
            }
        });
        listener
    }

    pub fn is_requested(&self) -> bool {
        self.file.exists()
    }
}
