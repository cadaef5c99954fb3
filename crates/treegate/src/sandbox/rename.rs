//! Letting a command rename a folder that comes from a lower layer.
//!
//! An unprivileged overlay refuses that with "Invalid cross-device link", and `git mv` gives up.
//! So the kernel is asked to report each rename before it makes it. If its source is such a
//! folder, this makes the folder anew in the upper layer, and then lets the rename go on.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::exec::Overlay;
use crate::fs;
use crate::ids::RunId;
use crate::path::RepoPath;
use crate::process::{Call, Listener, PathArgument};

#[cfg(target_arch = "x86_64")]
const CALLS: &[i64] = &[libc::SYS_renameat2, libc::SYS_renameat, libc::SYS_rename];
#[cfg(target_arch = "aarch64")]
const CALLS: &[i64] = &[libc::SYS_renameat2, 38];
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const CALLS: &[i64] = &[libc::SYS_renameat2];

const FOLDER: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Serves the renames of a command that has each overlay at the path given with it. Once `is_over`
/// is set, no folder is moved or half-moved.
pub(super) fn assistant(overlays: Vec<(PathBuf, Overlay)>, is_over: Arc<Mutex<bool>>) -> Listener {
    let hear = move |call: &Call| {
        // If this fails, the rename gets the overlay's own answer.
        let _ = is_over.lock().map(|is_over| (!*is_over).then(|| prepare(call, &overlays)));
    };
    Listener { calls: CALLS.into(), misses_nothing: false, hear: Box::new(hear) }
}

/// Finds the source of a rename as its process sees it, and renews it if it is a lower folder.
fn prepare(call: &Call, overlays: &[(PathBuf, Overlay)]) -> io::Result<()> {
    let has_folder = CALLS.get(2).copied() != call.number();
    let source =
        call.path(if has_folder { PathArgument::At(0) } else { PathArgument::Plain(0) })?;
    let (Some(parent), Some(name)) = (source.parent(), source.file_name()) else { return Ok(()) };
    let (parent, folder) = call.open(parent, FOLDER - OFlags::NOFOLLOW)?;
    let seen = folder.join(name);
    let is_lower = |(place, overlay): &(PathBuf, Overlay)| {
        let layers = [std::slice::from_ref(&overlay.upper), &overlay.lower].concat();
        let merged =
            seen.strip_prefix(place).map(|it| fs::merged_at(&layers, &RepoPath::from_path(it)));
        merged.is_ok_and(|folders| folders.iter().any(|it| !it.starts_with(&overlay.upper)))
    };
    if overlays.iter().any(is_lower) {
        let name = CString::new(name.as_encoded_bytes())?;
        let spare = CString::new(format!("being-renamed-{}", RunId::random()))?;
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
