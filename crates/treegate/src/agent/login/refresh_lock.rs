//! Letting a confined Claude Code refresh its token only while treegate holds the user's real lock.
//!
//! Before a refresh, Claude Code makes two folders as locks: one in the login's folder, and then one
//! beside that. If either is taken, it gives both up and tries again in a second or two. Once it has
//! them, it reads its login anew. A lock that nobody touches goes stale, and is taken over.
//!
//! The real folder must stay out of the agent's reach, so the agent locks its stand-in. Treegate keeps
//! the second lock there taken, as a *barrier*, and leaves a stale first one, as a *marker*. When the
//! marker goes, the agent wants to refresh. Treegate then takes the real lock and lifts the barrier.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::error::{Context, Result};

/// A lock that has not been touched for so long has lost its holder.
const STALE: Duration = Duration::from_secs(60);
/// The agent tries again within this time, if it still wants to refresh.
const NEXT_TRY: Duration = Duration::from_secs(4);

pub(crate) struct RefreshLock {
    real: PathBuf,
    marker: PathBuf,
    barrier: PathBuf,
    phase: Phase,
}

/// What is known of how an agent has come by a new login.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refresh {
    /// It has just had the lock, so its login is the newest, whenever that expires.
    UnderLock,
    Unseen,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The barrier is down, and treegate does not hold the real lock.
    Shut,
    /// It has held the real lock since then, and the barrier is lifted.
    Open(Instant),
    /// The barrier is down again, but the agent may have got through before.
    Closing(Instant),
}

impl RefreshLock {
    /// `name` is that of the first lock, in the `real` folder and in its `stand_in`.
    pub fn new(real: &Path, stand_in: &Path, name: &str) -> Result<Self> {
        let mut barrier = stand_in.as_os_str().to_owned();
        barrier.push(".lock");
        let lock = Self {
            real: real.join(name),
            marker: stand_in.join(name),
            barrier: barrier.into(),
            phase: Phase::Shut,
        };
        lock.lower_barrier()?;
        lock.leave_marker();
        Ok(lock)
    }

    /// Is to be called many times a second. `exchange` passes refreshed logins on.
    pub fn tend(&mut self, mut exchange: impl FnMut(Refresh) -> Result<()>) -> Result<()> {
        if self.is_held() {
            let _ = touch(&self.real, SystemTime::now());
        }
        // The agent has its first lock for as long as it refreshes.
        let is_refreshing = modified(&self.marker).is_some_and(|it| it != UNIX_EPOCH);
        match self.phase {
            Phase::Shut => {
                self.lower_barrier()?;
                if modified(&self.marker) != Some(UNIX_EPOCH) && self.take_real_lock() {
                    self.phase = Phase::Open(Instant::now());
                    // Whoever had the lock before may have refreshed the token.
                    exchange(Refresh::Unseen)?;
                    return std::fs::remove_dir(&self.barrier).at("remove", &self.barrier);
                }
            }
            Phase::Open(since) if is_refreshing || since.elapsed() > NEXT_TRY => {
                // Without a pause, the barrier could come down between the agent's two locks.
                std::thread::sleep(Duration::from_millis(50));
                self.lower_barrier()?;
                self.phase = Phase::Closing(since);
            }
            Phase::Closing(since) if !is_refreshing || since.elapsed() > STALE => {
                let exchanged = exchange(Refresh::UnderLock);
                self.leave_marker();
                self.release_real_lock();
                return exchanged;
            }
            Phase::Open(_) | Phase::Closing(_) => {}
        }
        exchange(if self.is_held() { Refresh::UnderLock } else { Refresh::Unseen })
    }

    /// Whether treegate holds the real lock, so that the agent may be refreshing its token now.
    pub fn is_held(&self) -> bool {
        !matches!(self.phase, Phase::Shut)
    }

    fn lower_barrier(&self) -> Result<()> {
        let made = std::fs::create_dir_all(&self.barrier);
        made.and_then(|()| touch(&self.barrier, SystemTime::now())).at("create", &self.barrier)
    }

    /// If the agent has just taken its lock, there is no marker, and that tells the same.
    fn leave_marker(&self) {
        let _ = std::fs::create_dir(&self.marker).and_then(|()| touch(&self.marker, UNIX_EPOCH));
    }

    fn take_real_lock(&self) -> bool {
        if modified(&self.real).is_some_and(|it| it.elapsed().is_ok_and(|age| age > STALE)) {
            let _ = std::fs::remove_dir(&self.real);
        }
        // Where no lock can be made, no other session has one either.
        !std::fs::create_dir(&self.real).is_err_and(|it| it.kind() == ErrorKind::AlreadyExists)
    }

    fn release_real_lock(&mut self) {
        if self.is_held() {
            let _ = std::fs::remove_dir(&self.real);
        }
        self.phase = Phase::Shut;
    }
}

impl Drop for RefreshLock {
    fn drop(&mut self) {
        self.release_real_lock();
        let _ = std::fs::remove_dir(&self.barrier);
    }
}

fn modified(lock: &Path) -> Option<SystemTime> {
    lock.symlink_metadata().ok()?.modified().ok()
}

/// A link in the folder's place is not followed.
fn touch(folder: &Path, time: SystemTime) -> io::Result<()> {
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    File::options().read(true).custom_flags(flags).open(folder)?.set_modified(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_barrier_is_lifted_only_while_treegate_holds_the_real_lock() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let make = |name| std::fs::create_dir(path(name)).unwrap();
        let remove = |name| std::fs::remove_dir(path(name)).unwrap();
        make("real");
        make("copy");
        let mut lock = RefreshLock::new(&path("real"), &path("copy"), "l").unwrap();
        let mut locks_after_a_while = || {
            (0..3).for_each(|_| lock.tend(|_| Ok(())).unwrap());
            ["real/l", "copy.lock"].map(|it| path(it).exists())
        };
        assert_eq!(locks_after_a_while(), [false, true]);

        // The agent tries while the user's own session refreshes.
        make("real/l");
        remove("copy/l");
        assert_eq!(locks_after_a_while(), [true, true]);
        // That session has died.
        touch(&path("real/l"), SystemTime::now() - 2 * STALE).unwrap();
        assert_eq!(locks_after_a_while(), [true, false]);

        make("copy/l");
        assert_eq!(locks_after_a_while(), [true, true]);
        remove("copy/l");
        assert_eq!(locks_after_a_while(), [false, true]);
        assert_eq!(modified(&path("copy/l")), Some(UNIX_EPOCH));
    }
}
