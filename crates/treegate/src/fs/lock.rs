//! Exclusive file locks that hold across threads and processes, and end with their holder.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};

/// Held until dropped. Two locks on one path exclude each other even within a process.
#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    pub fn acquire(path: &Path) -> Result<Self> {
        loop {
            let file = open(path)?;
            match file.lock() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result.map_err(|source| unsupported(path, source))?,
            }
            if let Some(lock) = Self::if_still_named(file, path) {
                return Ok(lock);
            }
        }
    }

    /// Calls `each_second` while it waits, and gives up if that fails.
    pub fn acquire_unless(
        path: &Path,
        each_second: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Self> {
        if let Some(lock) = Self::try_acquire(path)? {
            return Ok(lock);
        }
        // The system call cannot be interrupted, so a thread makes it, and lets go if nobody waits.
        let ((send, receive), path) = (std::sync::mpsc::channel(), path.to_owned());
        std::thread::spawn(move || drop(send.send(Self::acquire(&path))));
        loop {
            match receive.recv_timeout(std::time::Duration::from_secs(1)) {
                Ok(lock) => return lock,
                Err(_) => each_second()?,
            }
        }
    }

    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self::if_still_named(file, path)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(source)) => Err(unsupported(path, source)),
        }
    }

    /// A lock that any number can hold at once.
    pub fn share(path: &Path) -> Result<Self> {
        loop {
            let file = open(path)?;
            file.lock_shared().map_err(|source| unsupported(path, source))?;
            if let Some(lock) = Self::if_still_named(file, path) {
                return Ok(lock);
            }
        }
    }

    /// Whether anyone holds a share of it.
    pub fn is_shared(path: &Path) -> bool {
        let try_alone =
            |file: File| file.try_lock().and_then(|()| file.unlock().map_err(TryLockError::Error));
        File::open(path).is_ok_and(|file| try_alone(file).is_err())
    }

    /// Whether someone holds it. Those who only ask do not disturb each other.
    pub fn is_held(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| {
            file.try_lock_shared()
                .and_then(|()| file.unlock().map_err(TryLockError::Error))
                .is_err()
        })
    }

    /// Writes at the start of the lock file, for others to read.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, 0).at("write", &self.path)
    }

    /// Lets go before it is dropped.
    pub fn release(&self) -> Result<()> {
        self.file.unlock().at("unlock", &self.path)
    }

    /// Removes the lock file, then lets go.
    pub fn remove(self) -> Result<()> {
        super::remove_file(&self.path)
    }

    /// The previous holder may have removed the file while this one waited for it.
    fn if_still_named(file: File, path: &Path) -> Option<Self> {
        let held = file.metadata().ok()?;
        let named = path.symlink_metadata().ok()?;
        (held.ino() == named.ino()).then(|| Self { file, path: path.to_owned() })
    }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread forked shares the descriptor.
        let _ = self.file.unlock();
    }
}

fn open(path: &Path) -> Result<File> {
    super::open_shared(path).at("open", path)
}

fn unsupported(path: &Path, source: io::Error) -> Error {
    Error::LockUnsupported { path: path.to_owned(), source, report: None }
}
