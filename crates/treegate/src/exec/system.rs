//! The system's own files, which every confined command may read.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::mounts::{Access, Mounts};
use super::usual::Usual;
use crate::fs;

const FOLDERS: &[&str] = match cfg!(target_os = "macos") {
    true => &[
        "/Applications",
        "/Library",
        "/System/Cryptexes",
        "/System/Library",
        "/System/Volumes/Preboot",
        "/bin",
        "/dev",
        "/etc",
        "/nix/store",
        "/opt",
        "/run/current-system",
        "/sbin",
        "/var/db/dyld",
        "/var/db/timezone",
        "/var/db/xcode_select_link",
        "/var/select",
    ],
    false => &[
        "/bin",
        "/etc",
        // It is often a link into /run.
        "/etc/resolv.conf",
        "/gnu/store",
        "/lib",
        "/lib32",
        "/lib64",
        "/nix/store",
        "/opt",
        "/run/current-system",
        "/sbin",
        "/snap",
        "/sys",
        "/var/cache/fontconfig",
        "/var/lib/ca-certificates",
        "/var/lib/dpkg",
        "/var/lib/gems",
        "/var/lib/ghc",
        "/var/lib/texmf",
    ],
};

impl Mounts {
    /// The system, and an empty home folder.
    pub fn of_system() -> Self {
        let mut mounts = Self::default();
        // Several of the others are often links into this one, and then need no rule.
        mounts.reveal("/usr".as_ref());
        for folder in FOLDERS {
            mounts.reveal(folder.as_ref());
        }
        for path in private_in_etc() {
            mounts.set(&path, Access::Hidden);
        }
        // It is the environment of a login, of which a command gets only an allow-list.
        if std::fs::metadata("/etc/environment").is_ok_and(|it| it.len() > 0) {
            mounts.set("/etc/environment".as_ref(), Access::Hidden);
        }
        // Some system accounts have a home such as /bin.
        let is_own = |home: &PathBuf| {
            home.parent().is_some() && !home.ends_with("bin") && !home.ends_with("sbin")
        };
        if let Some(home) = Usual::Home("").path().filter(is_own) {
            mounts.keep_links_to(&home);
            mounts.set(&home, Access::Hidden);
        }
        mounts
    }
}

/// The search takes some milliseconds, so commands that start within a second share one.
fn private_in_etc() -> Vec<PathBuf> {
    static LATEST: Mutex<Option<(Instant, Vec<PathBuf>)>> = Mutex::new(None);
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    latest.take_if(|(time, _)| time.elapsed() > Duration::from_secs(1));
    latest
        .get_or_insert_with(|| (Instant::now(), private_in(&fs::canonical("/etc".as_ref()), 2)))
        .1
        .clone()
}

/// What this user may read in `folder` and others may not, such as root's `/etc/shadow`.
fn private_in(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let mut private = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let is_link = entry.file_type().is_ok_and(|it| it.is_symlink());
        let Some(metadata) = (!is_link).then(|| entry.metadata().ok()).flatten() else { continue };
        let path = entry.path();
        if metadata.mode() & 0o004 == 0 {
            let is_readable = rustix::fs::access(&path, rustix::fs::Access::READ_OK).is_ok();
            let is_empty =
                if metadata.is_dir() { fs::list(&path).is_empty() } else { metadata.len() == 0 };
            private.extend((is_readable && !is_empty).then_some(path));
        } else if metadata.is_dir() && depth > 1 {
            private.extend(private_in(&path, depth - 1));
        }
    }
    private
}
