//! Hearing of a command's system calls before the kernel makes them.
//!
//! A process can have only one such filter, so all the listeners of a command share it. Where the
//! kernel refuses, as it does inside another such command, the command runs unheard.

#![allow(unsafe_code, reason = "seccomp's notifications have no safe interface")]

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::descriptors;

/// The requests `SECCOMP_IOCTL_NOTIF_RECV`, `SECCOMP_IOCTL_NOTIF_SEND` and `SECCOMP_IOCTL_NOTIF_SET_FLAGS`.
const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const SET_FLAGS: u32 = 0x4008_2104;
/// The flag that wakes the listener on the caller's own processor, which is much quicker.
const WAKE_AT_ONCE: u64 = 1;

/// The kernel's name for this machine's own interface.
const NATIVE: u32 = if cfg!(target_arch = "aarch64") { 0xc000_00b7 } else { 0xc000_003e };

pub(crate) struct Listener {
    /// The numbers of the calls that it hears of.
    pub calls: Vec<i64>,
    /// True if no call may get past it. It then hears of every call of a 32-bit program, and the
    /// command finds that the kernel has no `io_uring`.
    pub misses_nothing: bool,
    /// The call waits until this has returned.
    pub hear: Box<dyn FnMut(&Call) + Send>,
}

/// A system call that is about to be made.
pub(crate) struct Call(libc::seccomp_notif);

/// Which of a call's arguments name a file.
#[derive(Clone, Copy)]
pub(crate) enum PathArgument {
    /// A path from the working folder.
    Plain(usize),
    /// The descriptor of a folder, which is followed by a path from there.
    At(usize),
    Descriptor(usize),
}

impl Call {
    /// It is `None` for a call of another interface, whose numbers mean something else.
    pub fn number(&self) -> Option<i64> {
        (self.0.data.arch == NATIVE).then_some(self.0.data.nr.into())
    }

    /// The absolute path that the call names, as its process sees it. No link is followed.
    pub fn path(&self, argument: PathArgument) -> io::Result<PathBuf> {
        let arguments = self.0.data.args;
        let (start, given) = match argument {
            PathArgument::Plain(index) => (libc::AT_FDCWD, self.text_at(arguments[index])?),
            PathArgument::At(index) => {
                (arguments[index] as i32, self.text_at(arguments[index + 1])?)
            }
            PathArgument::Descriptor(index) => (arguments[index] as i32, PathBuf::new()),
        };
        if given.is_absolute() {
            return Ok(given);
        }
        let start = if start == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{start}") };
        Ok(self.process().join(start).read_link()?.join(given))
    }

    /// Opens `path` as the process would, and returns it with its path once the links are followed.
    /// Nothing can lead out of what the process sees.
    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<(OwnedFd, PathBuf)> {
        let root = self.process().join("root");
        let root = rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let flags = flags | OFlags::CLOEXEC;
        let file = rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
        let real = Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())).read_link()?;
        Ok((file, real))
    }

    fn process(&self) -> PathBuf {
        format!("/proc/{}", self.0.pid).into()
    }

    fn text_at(&self, address: u64) -> io::Result<PathBuf> {
        let mut bytes = [0u8; libc::PATH_MAX as usize];
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: the kernel writes only to `bytes`, and checks the other process's address itself.
        let length = unsafe { libc::process_vm_readv(self.0.pid as _, &ours, 1, &theirs, 1, 0) };
        let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
        let text = CStr::from_bytes_until_nul(&bytes[..length]).map_err(io::Error::other)?;
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }
}

/// Has the `listeners` hear of the calls of `command`, until its last process has ended.
pub(super) fn listen(command: &mut Command, listeners: Vec<Listener>) -> io::Result<()> {
    // Under a filter no program can gain privileges, which some installations of bubblewrap need.
    let is_privileged = |it: std::fs::Metadata| it.mode() & libc::S_ISUID != 0;
    if listeners.is_empty() || std::fs::metadata(command.get_program()).is_ok_and(is_privileged) {
        return Ok(());
    }
    let (ours, theirs) = UnixStream::pair()?;
    let program = filter(&listeners);
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
        // The second flag keeps the filter from making the command's code run slower.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: `program` points at instructions that outlive the call.
        let install = |flags: libc::c_ulong| unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        // From Linux 5.19, a signal can be kept from interrupting a call that is being served.
        let mut line = install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
        if line < 0 {
            line = install(flags);
        }
        if line >= 0 {
            // SAFETY: the kernel has just opened this descriptor for us.
            let line = unsafe { OwnedFd::from_raw_fd(line as i32) };
            descriptors::send(&theirs, line.as_fd())?;
        }
        Ok(())
    };
    // SAFETY: the hook only makes system calls on data that was prepared before the fork.
    unsafe { command.pre_exec(install) };
    std::thread::Builder::new()
        .spawn(move || descriptors::receive(&ours).map(|it| serve(&it, listeners)))
        .map(drop)
}

/// It reports the calls that a listener wants, and allows all else.
fn filter(listeners: &[Listener]) -> Vec<libc::sock_filter> {
    let step = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let end = |answer| step(libc::BPF_RET | libc::BPF_K, answer, 0, 0);
    let equals = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    let answer_to = |call: i64, answer| [step(equals, call as u32, 0, 1), end(answer)];

    let misses_nothing = listeners.iter().any(|it| it.misses_nothing);
    let foreign =
        if misses_nothing { libc::SECCOMP_RET_USER_NOTIF } else { libc::SECCOMP_RET_ALLOW };
    let mut program = vec![load(4), step(equals, NATIVE, 1, 0), end(foreign), load(0)];
    if misses_nothing {
        let absent = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
        program.extend(answer_to(libc::SYS_io_uring_setup, absent));
    }
    for call in listeners.iter().flat_map(|it| &it.calls) {
        program.extend(answer_to(*call, libc::SECCOMP_RET_USER_NOTIF));
    }
    program.push(end(libc::SECCOMP_RET_ALLOW));
    program
}

fn serve(line: &OwnedFd, mut listeners: Vec<Listener>) {
    // SAFETY: this request takes a plain number. Linux before 6.6 refuses it, which does no harm.
    unsafe { libc::ioctl(line.as_raw_fd(), SET_FLAGS as _, WAKE_AT_ONCE) };
    loop {
        let mut ready = [PollFd::new(line, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut ready, None)).is_err()
            || !ready[0].revents().contains(PollFlags::IN)
        {
            return;
        }
        // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
        let mut call = Call(unsafe { std::mem::zeroed() });
        // SAFETY: the request has the size of that structure. It fails if the caller has died.
        if unsafe { libc::ioctl(line.as_raw_fd(), RECEIVE as _, &mut call.0) } != 0 {
            continue;
        }
        for listener in &mut listeners {
            if call.number().map_or(listener.misses_nothing, |it| listener.calls.contains(&it)) {
                (listener.hear)(&call);
            }
        }
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let response = libc::seccomp_notif_resp { id: call.0.id, val: 0, error: 0, flags };
        // SAFETY: as above.
        unsafe { libc::ioctl(line.as_raw_fd(), SEND as _, &response) };
    }
}
