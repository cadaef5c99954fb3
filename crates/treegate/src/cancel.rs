//! Stopping work from another thread or from a signal handler.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// Every cancellation wakes all who wait for one, and each looks whether it is its own.
static WAKER: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
/// A flag that is set from outside wakes nobody, so those who wait look at it this often.
const LOOK: Duration = Duration::from_millis(50);

/// Asks a run to stop. Its processes end, its work is kept, and it returns
/// [`Error::Interrupted`]. A landing that has begun is completed first.
#[derive(Clone, Debug, Default)]
pub struct CancelToken {
    own: Arc<AtomicBool>,
    inherited: Vec<Arc<AtomicBool>>,
    has_outside_flag: bool,
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels this token and its clones.
    pub fn cancel(&self) {
        self.own.store(true, Ordering::SeqCst);
        let _waiters_are_asleep = WAKER.0.lock();
        WAKER.1.notify_all();
    }

    /// A flag that cancels it, for a signal handler to set. Only [`cancel`](Self::cancel) wakes a run that
    /// is idle, so have a thread call that too.
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.own.clone()
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.inherited.iter().chain([&self.own]).any(|flag| flag.load(Ordering::SeqCst))
    }

    /// A token that is cancelled with this one, and can be cancelled alone.
    pub fn child(&self) -> Self {
        let inherited = self.inherited.iter().chain([&self.own]).cloned().collect();
        Self { own: Arc::default(), inherited, has_outside_flag: self.has_outside_flag }
    }

    /// A token that is cancelled when this one or `other` is.
    pub(crate) fn or(&self, other: &Self) -> Self {
        let inherited = [self.child().inherited, other.child().inherited].concat();
        let has_outside_flag = self.has_outside_flag || other.has_outside_flag;
        Self { own: Arc::default(), inherited, has_outside_flag }
    }

    /// Takes its own cancellation back, and returns whether there was one. Nothing may be using it.
    pub(crate) fn reset(&self) -> bool {
        self.own.swap(false, Ordering::SeqCst)
    }

    /// Waits for so long, unless it is cancelled first.
    pub(crate) fn pause(&self, length: Duration) -> Result<()> {
        let began = Instant::now();
        let mut waiting = WAKER.0.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(left) = length.checked_sub(began.elapsed()) {
            self.check()?;
            let nap = if self.has_outside_flag { left.min(LOOK) } else { left };
            waiting = WAKER.1.wait_timeout(waiting, nap).unwrap_or_else(PoisonError::into_inner).0;
        }
        self.check()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::interrupted()) } else { Ok(()) }
    }
}

/// A token that is cancelled once the flag is set, as a signal handler can do. An idle run has to keep
/// looking at that, which [`flag`](CancelToken::flag) spares it.
impl From<Arc<AtomicBool>> for CancelToken {
    fn from(own: Arc<AtomicBool>) -> Self {
        Self { own, inherited: Vec::new(), has_outside_flag: true }
    }
}
