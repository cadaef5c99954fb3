//! A named pipe in a mailbox, by which a sender wakes the receiver. Without it, that would have to keep looking.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

const NAME: &str = "bell";

pub(super) struct Bell(File);

impl Bell {
    /// It is `None` on a file system that has no named pipes.
    #[allow(unsafe_code, reason = "no safe call makes a named pipe on every system")]
    pub fn hang_in(folder: &Path) -> Option<Self> {
        let path = folder.join(NAME);
        let _ = std::fs::remove_file(&path);
        let name = std::ffi::CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: `name` is a string that ends in a NUL, and outlives the call.
        if unsafe { libc::mkfifo(name.as_ptr(), 0o666) } != 0 {
            return None;
        }
        Self::of(folder)
    }

    /// As long as this end is open for writing too, the pipe never seems closed.
    pub fn of(folder: &Path) -> Option<Self> {
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        File::options()
            .read(true)
            .write(true)
            .custom_flags(flags)
            .open(folder.join(NAME))
            .ok()
            .map(Self)
    }

    pub fn ring(&self) {
        // A pipe that is full wakes the receiver anyway.
        let _ = (&self.0).write(b"!");
    }

    /// Returns when it has been rung, or after so long.
    pub fn wait(&self, longest: Duration) {
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], longest.try_into().ok().as_ref());
        let _ = (&self.0).read(&mut [0; 4096]);
    }
}
