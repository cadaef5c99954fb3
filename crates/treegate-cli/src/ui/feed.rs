//! Values that other threads fill in while the screen goes on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use treegate::CancelToken;

static NEWS: AtomicBool = AtomicBool::new(false);

/// Whether any shared value has been updated since the last call.
pub fn take_news() -> bool {
    NEWS.swap(false, Ordering::SeqCst)
}

/// Has the screen drawn again soon.
pub fn announce() {
    NEWS.store(true, Ordering::SeqCst);
}

/// Drawing waits for its lock, so that is held only briefly.
#[derive(Default)]
pub struct Shared<T>(Arc<Mutex<T>>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Shared<T> {
    pub fn get(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.get());
        announce();
    }
}

/// A value with the thread that fills it in. Dropping it tells the thread to end.
pub struct Feed<T> {
    value: Shared<T>,
    cancel: CancelToken,
}

impl<T: Default + Send + 'static> Feed<T> {
    pub fn start(fill: impl FnOnce(&Shared<T>, &CancelToken) + Send + 'static) -> Self {
        let value = Shared::default();
        let cancel = CancelToken::new();
        let feed = Self { value: value.clone(), cancel: cancel.clone() };
        std::thread::spawn(move || fill(&value, &cancel));
        feed
    }

    /// Calls `read` once, or again and again if its result `may_change`.
    pub fn repeat(may_change: bool, every: Pace, read: impl Fn() -> T + Send + 'static) -> Self {
        Self::start(move |value, cancel| {
            while !cancel.is_cancelled() {
                let (result, due) = every.time(&read);
                value.update(|it| *it = result);
                while may_change && Instant::now() < due && !cancel.is_cancelled() {
                    std::thread::sleep(Duration::from_millis(250));
                }
                if !may_change {
                    break;
                }
            }
        })
    }

    pub fn get(&self) -> MutexGuard<'_, T> {
        self.value.get()
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

/// How often to repeat some work, so that a large repository costs no more of a core than a small one.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The rest is this many times as long as the work.
    pub factor: u32,
    pub shortest: Duration,
}

impl Pace {
    const LONGEST: Duration = Duration::from_secs(60);

    pub fn rest_after(self, work: Duration) -> Duration {
        (work * self.factor).clamp(self.shortest, Self::LONGEST)
    }

    /// The result of `work`, and when it is due again.
    pub fn time<T>(self, work: impl FnOnce() -> T) -> (T, Instant) {
        let started = Instant::now();
        (work(), Instant::now() + self.rest_after(started.elapsed()))
    }
}
