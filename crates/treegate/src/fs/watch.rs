//! Hearing which folders have had a file written, created, removed or renamed in them.
//!
//! The kernel does not tell of a write through a hard link in another folder, or through a memory
//! map that is still open. Whoever skips work on its word must allow for that.

use std::collections::HashSet;
use std::path::Path;

/// One folder's watch.
pub(crate) type WatchId = i32;

#[cfg(target_os = "linux")]
pub(crate) use linux::Watcher;

#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::OwnedFd;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::{HashSet, Path, WatchId};
    use crate::fs::Lock;

    /// For one repository, across processes.
    const MAX_WATCHERS: usize = 12;

    pub(crate) struct Watcher {
        fd: OwnedFd,
        _permit: Lock,
    }

    impl Watcher {
        /// For a tree of so many `folders`. `None` where events could be missed, as on a network
        /// file system, or if the watchers with a lock in `permits` would then take more than half
        /// of the user's watches, which editors need too.
        pub fn new(root: &Path, folders: usize, permits: &Path) -> Option<Self> {
            (!crate::fs::PORTABLE).then_some(())?;
            let local = [
                libc::EXT4_SUPER_MAGIC,
                libc::XFS_SUPER_MAGIC,
                libc::BTRFS_SUPER_MAGIC,
                libc::TMPFS_MAGIC,
                libc::OVERLAYFS_SUPER_MAGIC,
            ];
            let kind = rustix::fs::statfs(root).ok()?.f_type as u32;
            local.iter().find(|local| **local as u32 == kind)?;
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
            let room = limit.trim().parse::<usize>().ok()? / 2 / folders.max(1);
            let _permit = (0..room.min(MAX_WATCHERS)).find_map(|number| {
                Lock::try_acquire(&permits.join(format!("watch-{number}"))).ok()?
            })?;
            let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(Self { fd, _permit })
        }

        /// `None` once the user's limit of watches is reached.
        pub fn watch(&self, folder: &Path) -> Option<WatchId> {
            let writes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
            let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            let only = WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            inotify::add_watch(&self.fd, folder, writes | names | only).ok()
        }

        /// The folders in which something has happened since the last call. `None` if some events
        /// were dropped.
        pub fn hear(&self) -> Option<HashSet<WatchId>> {
            let mut buffer = [std::mem::MaybeUninit::uninit(); 16 << 10];
            let mut events = inotify::Reader::new(&self.fd, &mut buffer);
            let mut folders = HashSet::new();
            // Bounded, since a busy folder could keep this going for ever.
            for _ in 0..100_000 {
                let event = match events.next() {
                    Err(rustix::io::Errno::AGAIN) => return Some(folders),
                    event => event.ok()?,
                };
                if event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                    break;
                }
                folders.insert(event.wd());
            }
            None
        }

        /// Closing this blocks for milliseconds.
        pub fn into_descriptor(self) -> Option<OwnedFd> {
            Some(self.fd)
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) struct Watcher;

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn new(_: &Path, _: usize, _: &Path) -> Option<Self> {
        None
    }

    pub fn watch(&self, _: &Path) -> Option<WatchId> {
        None
    }

    pub fn hear(&self) -> Option<HashSet<WatchId>> {
        None
    }

    pub fn into_descriptor(self) -> Option<std::os::fd::OwnedFd> {
        None
    }
}
