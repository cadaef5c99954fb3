//! Stopping work from another thread or from a signal handler.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// Asks a run to stop. Its processes end, its work is kept, and it returns
/// [`Error::Interrupted`]. A landing that has begun is completed first.
#[derive(Clone, Debug, Default)]
pub struct CancelToken {
    own: Arc<AtomicBool>,
    inherited: Vec<Arc<AtomicBool>>,
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels this token and its clones.
    pub fn cancel(&self) {
        self.own.store(true, Ordering::SeqCst);
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.inherited.iter().chain([&self.own]).any(|flag| flag.load(Ordering::SeqCst))
    }

    /// A token that is cancelled with this one, and can be cancelled alone.
    pub fn child(&self) -> Self {
        let inherited = self.inherited.iter().chain([&self.own]).cloned().collect();
        Self { own: Arc::default(), inherited }
    }

    /// A token that is cancelled when this one or `other` is.
    pub(crate) fn or(&self, other: &Self) -> Self {
        let inherited = [self.child().inherited, other.child().inherited].concat();
        Self { own: Arc::default(), inherited }
    }

    /// Waits for so long, unless it is cancelled first.
    pub(crate) fn pause(&self, length: Duration) -> Result<()> {
        let began = Instant::now();
        while let Some(left) = length.checked_sub(began.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        self.check()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::interrupted()) } else { Ok(()) }
    }
}

/// A token that is cancelled once the flag is set, as a signal handler can do.
impl From<Arc<AtomicBool>> for CancelToken {
    fn from(own: Arc<AtomicBool>) -> Self {
        Self { own, inherited: Vec::new() }
    }
}
