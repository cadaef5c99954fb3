//! Creating treegate's own files so that a group can share them.
//!
//! In a repository made with `git init --shared`, the folders pass their group on and that group may
//! write to them. What is created in such a folder gets the same rights, whatever the umask.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

const PASSES_ON_GROUP: u32 = 0o2000;
const GROUP_WRITES: u32 = 0o020;

/// Creates a file that must not exist, to read and write.
pub(crate) fn create_new(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    if let Some(folder) = shared_mode(path) {
        file.set_permissions(Permissions::from_mode(0o600 | folder & 0o066))?;
    }
    Ok(file)
}

/// Opens a file to read and write, and creates it if it is missing. It follows no link.
pub(crate) fn open_shared(path: &Path) -> io::Result<File> {
    let mut tries = 0;
    loop {
        let opened =
            File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(path);
        let result = opened.or_else(|it| {
            if it.kind() == ErrorKind::NotFound { create_new(path) } else { Err(it) }
        });
        tries += 1;
        match result.as_ref().map_err(io::Error::kind) {
            // Another process has just created it. If that is another user's, it is about to share it.
            Err(ErrorKind::AlreadyExists) if tries < 100 => {}
            Err(ErrorKind::PermissionDenied) if tries < 20 && shared_mode(path).is_some() => {
                std::thread::sleep(std::time::Duration::from_millis(5))
            }
            _ => return result,
        }
    }
}

/// Creates a folder, and those above it that are missing.
pub(super) fn create_folders(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent().filter(|it| !it.as_os_str().is_empty() && !it.exists()) {
        create_folders(parent)?;
    }
    match std::fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created.and_then(|()| match shared_mode(path) {
            Some(parent) => {
                std::fs::set_permissions(path, Permissions::from_mode(0o700 | parent & 0o2077))
            }
            None => Ok(()),
        }),
    }
}

/// The mode of the folder that holds `path`, if a group shares that.
fn shared_mode(path: &Path) -> Option<u32> {
    let mode = path.parent()?.metadata().ok()?.permissions().mode();
    (mode & PASSES_ON_GROUP != 0 && mode & GROUP_WRITES != 0).then_some(mode)
}
