//! Letting a command rename a folder that comes from a lower layer.
//!
//! An unprivileged overlay refuses that with "Invalid cross-device link", and `git mv` gives up.
//! So the kernel is asked to report each rename before it makes it. If its source is such a
//! folder, this makes the folder anew in the upper layer, and then lets the rename go on.

#![allow(unsafe_code, reason = "seccomp's notifications have no safe interface")]

use std::ffi::{CStr, CString};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::Overlay;
use crate::fs;
use crate::ids::RunId;
use crate::path::RepoPath;

#[cfg(target_arch = "x86_64")]
const CALLS: &[i64] = &[libc::SYS_renameat2, libc::SYS_renameat, libc::SYS_rename];
#[cfg(target_arch = "aarch64")]
const CALLS: &[i64] = &[libc::SYS_renameat2, 38];
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const CALLS: &[i64] = &[libc::SYS_renameat2];

/// The requests `SECCOMP_IOCTL_NOTIF_RECV` and `SECCOMP_IOCTL_NOTIF_SEND`.
const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const FOLDER: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Serves the renames of `command`, which has each overlay at the path given with it, until its
/// last process has ended. Once `is_over` is set, no folder is moved or half-moved. Where the kernel refuses, as it does inside another such command, the
/// command runs without this.
pub(super) fn assist(
    command: &mut Command,
    overlays: Vec<(PathBuf, Overlay)>,
    is_over: Arc<Mutex<bool>>,
) -> io::Result<()> {
    if overlays.is_empty() {
        return Ok(());
    }
    let ((ours, theirs), program) = (UnixStream::pair()?, filter());
    let listen = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
        // The second flag keeps the filter from making the command's code run slower.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: `program` points at instructions that outlive the call.
        let install = |flags: libc::c_ulong| unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        // From Linux 5.19, a signal can be kept from interrupting a rename that is being served.
        let mut listener = install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
        if listener < 0 {
            listener = install(flags);
        }
        if listener >= 0 {
            // SAFETY: the kernel has just opened this descriptor for us.
            let listener = unsafe { OwnedFd::from_raw_fd(listener as i32) };
            let (mut space, descriptors) =
                ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [listener.as_fd()]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            rustix::net::sendmsg(&theirs, &[IoSlice::new(b".")], &mut control, SendFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: the hook only makes system calls on data that was prepared before the fork.
    unsafe { command.pre_exec(listen) };
    std::thread::Builder::new()
        .spawn(move || receive(&ours).map(|it| serve(&it, &overlays, &is_over)))
        .map(drop)
}

/// It reports the renames and allows all else. A call of another interface that has one of these
/// numbers is reported needlessly, which does no harm.
fn filter() -> Vec<libc::sock_filter> {
    let step = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let load_number = step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
    let tests = CALLS.iter().enumerate().map(|(index, call)| {
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, *call as u32, (CALLS.len() - index) as u8)
    });
    let ends = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF]
        .map(|it| step(libc::BPF_RET | libc::BPF_K, it, 0));
    [load_number].into_iter().chain(tests).chain(ends).collect()
}

fn receive(socket: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })
    .ok()?;
    control.drain().find_map(|it| match it {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    })
}

fn serve(listener: &OwnedFd, overlays: &[(PathBuf, Overlay)], is_over: &Mutex<bool>) {
    loop {
        let mut ready = [PollFd::new(listener, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut ready, None)).is_err()
            || !ready[0].revents().contains(PollFlags::IN)
        {
            return;
        }
        // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request has the size of that structure. It fails if the caller has died.
        if unsafe { libc::ioctl(listener.as_raw_fd(), RECEIVE as _, &mut request) } == 0 {
            // If this fails, the rename gets the overlay's own answer.
            let _ = is_over.lock().map(|is_over| (!*is_over).then(|| prepare(&request, overlays)));
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            let response = libc::seccomp_notif_resp { id: request.id, val: 0, error: 0, flags };
            // SAFETY: as above.
            unsafe { libc::ioctl(listener.as_raw_fd(), SEND as _, &response) };
        }
    }
}

/// Finds the source of a rename as its process sees it, and renews it if it is a lower folder.
fn prepare(request: &libc::seccomp_notif, overlays: &[(PathBuf, Overlay)]) -> io::Result<()> {
    let (process, [first, second, ..]) =
        (PathBuf::from(format!("/proc/{}", request.pid)), request.data.args);
    let has_folder = CALLS.get(2) != Some(&request.data.nr.into());
    let (start, address) =
        if has_folder { (first as i32, second) } else { (libc::AT_FDCWD, first) };
    let mut bytes = [0; 4096];
    let length = std::fs::File::open(process.join("mem"))?.read_at(&mut bytes, address)?;
    let given = CStr::from_bytes_until_nul(&bytes[..length]).map_err(io::Error::other)?;
    let start = if start == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{start}") };
    let source = process.join(start).read_link()?.join(RepoPath::new(given.to_bytes()).as_path());
    let (Some(parent), Some(name)) = (source.parent(), source.file_name()) else { return Ok(()) };

    // From here on nothing can lead out of what the command sees.
    let root =
        rustix::fs::open(process.join("root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let parent = rustix::fs::openat2(
        root,
        parent,
        FOLDER - OFlags::NOFOLLOW,
        Mode::empty(),
        ResolveFlags::IN_ROOT,
    )?;
    let seen = Path::new(&format!("/proc/self/fd/{}", parent.as_raw_fd())).read_link()?.join(name);
    let is_lower = |(place, overlay): &(PathBuf, Overlay)| {
        let layers = [std::slice::from_ref(&overlay.upper), &overlay.lower].concat();
        let merged =
            seen.strip_prefix(place).map(|it| fs::merged_at(&layers, &RepoPath::from_path(it)));
        merged.is_ok_and(|folders| folders.iter().any(|it| !it.starts_with(&overlay.upper)))
    };
    if overlays.iter().any(is_lower) {
        let (name, spare) = (
            CString::new(name.as_encoded_bytes())?,
            CString::new(format!("being-renamed-{}", RunId::random()))?,
        );
        // After a failure half-way, this puts back what has moved.
        let moved = move_folder((&parent, &name), (&parent, &spare));
        move_folder((&parent, &spare), (&parent, &name))?;
        moved?;
    }
    Ok(())
}

/// Moves a folder entry by entry where it cannot be renamed, into a folder that may be there already.
fn move_folder(from: (&OwnedFd, &CStr), to: (&OwnedFd, &CStr)) -> rustix::io::Result<()> {
    match rustix::fs::renameat(from.0, from.1, to.0, to.1) {
        Err(Errno::XDEV | Errno::NOTEMPTY | Errno::EXIST) => {}
        done => return done,
    }
    let open = |(parent, name)| {
        rustix::fs::openat2(parent, name, FOLDER, Mode::empty(), ResolveFlags::NO_XDEV)
    };
    let source = open(from)?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&source)?.st_mode);
    rustix::fs::fchmod(&source, mode | Mode::RWXU)?;
    let _ = rustix::fs::mkdirat(to.0, to.1, mode | Mode::RWXU);
    let target = open(to)?;
    let entries =
        rustix::fs::Dir::read_from(&source)?.map(|entry| Ok(entry?.file_name().to_owned()));
    for name in entries.collect::<rustix::io::Result<Vec<_>>>()? {
        if ![c".", c".."].contains(&name.as_c_str()) {
            move_folder((&source, &name), (&target, &name))?;
        }
    }
    rustix::fs::fchmod(&target, mode)?;
    rustix::fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR)
}
