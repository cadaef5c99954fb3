//! Hearing which folders have had a file written, created, removed or renamed in them.
//!
//! The kernel does not tell of a write through a hard link in another folder, or through a memory
//! map that is still open. Whoever skips work on its word must allow for that.

use std::collections::HashSet;
use std::path::Path;

/// One folder's watch.
pub(crate) type WatchId = i32;

pub(crate) struct Watcher(#[cfg(target_os = "linux")] std::os::fd::OwnedFd);

#[cfg(target_os = "linux")]
impl Watcher {
    /// `None` where events could be missed, as on a network file system.
    pub fn new(root: &Path) -> Option<Self> {
        use rustix::fs::inotify::{CreateFlags, init};

        let local = [
            libc::EXT4_SUPER_MAGIC,
            libc::XFS_SUPER_MAGIC,
            libc::BTRFS_SUPER_MAGIC,
            libc::TMPFS_MAGIC,
        ];
        let kind = rustix::fs::statfs(root).ok()?.f_type as u32;
        local
            .iter()
            .any(|local| *local as u32 == kind)
            .then(|| init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(Self))?
    }

    /// `None` once the user's limit of watches is reached.
    pub fn watch(&self, folder: &Path) -> Option<WatchId> {
        use rustix::fs::inotify::{WatchFlags as Flags, add_watch};

        let writes = Flags::MODIFY
            | Flags::ATTRIB
            | Flags::CLOSE_WRITE
            | Flags::CREATE
            | Flags::DELETE
            | Flags::MOVE;
        add_watch(&self.0, folder, writes | Flags::ONLYDIR | Flags::DONT_FOLLOW).ok()
    }

    /// The folders with an event since the last call. `None` if some events were dropped.
    pub fn stirred(&self) -> Option<HashSet<WatchId>> {
        use rustix::fs::inotify::{ReadFlags, Reader};

        let mut buffer = [std::mem::MaybeUninit::uninit(); 16 << 10];
        let (mut events, mut stirred) = (Reader::new(&self.0, &mut buffer), HashSet::new());
        // Bounded, since a busy folder could keep this going for ever.
        for _ in 0..100_000 {
            match events.next() {
                Err(rustix::io::Errno::AGAIN) => return Some(stirred),
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    stirred.insert(event.wd())
                }
                _ => break,
            };
        }
        None
    }
}

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn new(_: &Path) -> Option<Self> {
        None
    }

    pub fn watch(&self, _: &Path) -> Option<WatchId> {
        None
    }

    pub fn stirred(&self) -> Option<HashSet<WatchId>> {
        None
    }
}
