//! Telling that a file has not changed without reading it.
//!
//! A stamp rests on the inode's change time, which no program can set. It proves something only
//! once the clock has moved past that time: two writes within one tick look alike.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};

const SECOND: i64 = 1_000_000_000;
/// The clock that dates files may be so far behind.
const TICK: i64 = SECOND / 50;

/// Nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Time(i64);

impl Time {
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64)
    }

    /// The first moment that is later than this one even for a tool that counts whole seconds.
    pub fn next_second(self) -> Self {
        Self(self.0.div_euclid(SECOND).saturating_add(1).saturating_mul(SECOND))
    }

    /// Waits until no file that is written can get an earlier time than this. If the clock has been
    /// set back, it gives up after two seconds and returns `false`.
    pub fn arrives(self) -> bool {
        let left = self.0.saturating_add(TICK).saturating_sub(Self::now().0);
        std::thread::sleep(Duration::from_nanos(left.clamp(0, 2 * SECOND) as u64));
        left <= 2 * SECOND
    }

    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(i64::from_le_bytes(bytes))
    }

    fn new(seconds: i64, nanoseconds: i64) -> Self {
        Self(seconds.wrapping_mul(SECOND).wrapping_add(nanoseconds))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub changed: Time,
    /// Inode, size, mode and modification time, mixed.
    #[serde(with = "postcard::fixint::le")]
    rest: u64,
}

impl Stamp {
    /// Whether any write after `now` is sure to give another stamp.
    pub fn is_settled(&self, now: Time) -> bool {
        let whole_seconds = self.changed.0 % SECOND == 0;
        let tick = if whole_seconds { 2 * SECOND } else { TICK };
        self.changed.0 + tick < now.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    File,
    Symlink,
    Folder,
    /// A socket, pipe or device, which git does not see.
    Special,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stat {
    pub kind: FileKind,
    pub permissions: u32,
    pub size: u64,
    pub modified: Time,
    /// Whether it has another name, through which it can be written unheard.
    pub linked: bool,
    pub stamp: Stamp,
}

impl Stat {
    /// Of the path itself, not of a link's target. `None` if it cannot be examined.
    pub fn of(path: &Path) -> Option<Self> {
        rustix::fs::lstat(path).ok().map(Self::from)
    }

    /// Whether git can store it as a blob.
    pub fn is_blob(&self) -> bool {
        matches!(self.kind, FileKind::File | FileKind::Symlink)
    }
}

impl From<rustix::fs::Stat> for Stat {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    fn from(stat: rustix::fs::Stat) -> Self {
        let modified = Time::new(stat.st_mtime as i64, stat.st_mtime_nsec as i64);
        let rest =
            [stat.st_ino as u64, stat.st_size as u64, stat.st_mode as u64, modified.0 as u64]
                .into_iter()
                .fold(0u64, |mix, part| {
                    (mix.rotate_left(29) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15)
                });
        Self {
            kind: match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => FileKind::File,
                FileType::Symlink => FileKind::Symlink,
                FileType::Directory => FileKind::Folder,
                _ => FileKind::Special,
            },
            permissions: stat.st_mode as u32 & 0o7777,
            size: stat.st_size as u64,
            modified,
            linked: stat.st_nlink > 1,
            stamp: Stamp {
                changed: Time::new(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
                rest,
            },
        }
    }
}

/// It changes whenever the machine starts. Where the system does not tell, it is empty.
pub(crate) fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Waits for the clock of the file system that holds `probe` to tick. Whatever was written there
/// before has a change time up to the result, and whatever is written later a greater one.
pub(crate) fn settle(probe: &Path) -> Result<Time> {
    let file = File::create(probe).at("create", probe)?;
    let touch = || {
        let stat = file.set_modified(SystemTime::now()).and_then(|()| file.metadata());
        stat.map(|stat| Time::new(stat.ctime(), stat.ctime_nsec())).at("touch", probe)
    };
    let before = touch()?;
    while touch()? == before {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(before)
}
