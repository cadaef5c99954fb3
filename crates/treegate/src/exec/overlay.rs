//! Mounting overlays and single files for one command, in a mount namespace of its own that ends with it.
//!
//! Bubblewrap can mount them too, but not as `volatile`. Without that option the kernel syncs the
//! whole file system of the upper folder when the command ends. And where a file has just gone,
//! bubblewrap makes an empty one in its place.

#![allow(unsafe_code, reason = "the mounts must be made between fork and exec")]

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::fs;

#[derive(Clone, Debug)]
pub(crate) struct Overlay {
    /// The top one first.
    pub lower: Vec<PathBuf>,
    pub upper: PathBuf,
    /// A folder on the upper one's file system, for the kernel's own files and the mount point.
    pub scratch: PathBuf,
}

impl Overlay {
    /// Whether `folder` can be a lower layer. The user namespace has only one group in it, and no
    /// right to uncover what a mount hides.
    pub fn can_cover(folder: &Path) -> bool {
        use std::os::unix::fs::MetadataExt;

        let is_own_group = |it: std::fs::Metadata| it.gid() == rustix::process::getegid().as_raw();
        let inside = format!("{}/", folder.display()).replace('\\', "\\134").replace(' ', "\\040");
        let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        let mounts = String::from_utf8_lossy(&mounts);
        !mounts
            .lines()
            .filter_map(|line| line.split(' ').nth(4))
            .any(|place| place.starts_with(&inside))
            && (rustix::process::geteuid().is_root() || folder.metadata().is_ok_and(is_own_group))
    }

    pub fn mount_point(&self) -> PathBuf {
        self.scratch.join("merged")
    }

    /// The kernel refuses a work folder that a volatile overlay has used before. It also leaves a
    /// folder there that not even its owner may open, which would keep them from deleting the pool.
    pub fn remove_work_folder(&self) -> crate::Result<()> {
        fs::remove_all(&self.scratch.join("work"))
    }

    fn clear_scratch(&self) -> crate::Result<()> {
        self.remove_work_folder()?;
        let folders = [&self.upper, &self.mount_point(), &self.scratch.join("work")];
        folders.iter().try_for_each(|folder| fs::own_dir(folder))
    }

    /// A folder to stand in, and the mount's options. These must fit in one page, so the layers
    /// are named from a folder that holds them all.
    #[cfg(target_os = "linux")]
    fn options(&self) -> (&Path, Vec<u8>) {
        use bstr::ByteSlice;

        let holds_all = |folder: &&Path| self.lower.iter().all(|it| it.starts_with(folder));
        let here = self.lower.iter().take(1).flat_map(|it| it.ancestors().skip(1)).find(holds_all);
        let here = here.unwrap_or(Path::new("/"));
        let escaped = |path: &Path| {
            let bytes = path.strip_prefix(here).unwrap_or(path).as_os_str().as_encoded_bytes();
            bytes.replace("\\", "\\\\").replace(",", "\\,").replace(":", "\\:")
        };
        let lower = bstr::join(":", self.lower.iter().map(|it| escaped(it)));
        let upper = escaped(&self.upper);
        let work = escaped(&self.scratch.join("work"));
        (
            here,
            [
                b"userxattr,volatile,lowerdir=",
                &lower[..],
                b",upperdir=",
                &upper,
                b",workdir=",
                &work,
            ]
            .concat(),
        )
    }
}

/// Has `command` start with the `overlays` mounted, and with those of the `files` read-only that are still there.
#[cfg(target_os = "linux")]
pub(crate) fn mount_for(
    command: &mut Command,
    overlays: &[&Overlay],
    files: &[PathBuf],
) -> std::io::Result<()> {
    use std::ffi::{CStr, CString};
    use std::os::unix::process::CommandExt;

    use rustix::fs::{Mode, OFlags};
    use rustix::io::Errno;
    use rustix::mount::{MountFlags, MountPropagationFlags};

    if overlays.is_empty() && files.is_empty() {
        return Ok(());
    }
    let text = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
    let mut mounts = Vec::new();
    for overlay in overlays {
        overlay.clear_scratch().map_err(std::io::Error::other)?;
        let (here, options) = overlay.options();
        mounts.push((text(here)?, text(&overlay.mount_point())?, CString::new(options)?));
    }
    let files = files.iter().map(|file| text(file)).collect::<Result<Vec<_>, _>>()?;
    let to_itself = |id: u32| format!("{id} {id} 1");
    let maps: [(&CStr, String); 3] = [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (c"/proc/self/uid_map", to_itself(rustix::process::geteuid().as_raw())),
        (c"/proc/self/gid_map", to_itself(rustix::process::getegid().as_raw())),
    ];
    let mount = move || {
        // SAFETY: neither flag takes the descriptor table away from another thread.
        let unshare = |flags| unsafe { libc::unshare(flags) } == 0;
        // Root needs no user namespace, in which it could not read other users' files.
        if !unshare(libc::CLONE_NEWNS) {
            if !unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) {
                return Err(std::io::Error::last_os_error());
            }
            for (file, content) in &maps {
                let file =
                    rustix::fs::open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
                rustix::io::write(file, content.as_bytes())?;
            }
        }
        rustix::mount::mount_change(
            c"/",
            MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
        )?;
        for (here, place, options) in &mounts {
            rustix::process::chdir(here.as_c_str())?;
            let flags = MountFlags::NOSUID | MountFlags::NODEV;
            rustix::mount::mount(
                c"overlay",
                place.as_c_str(),
                c"overlay",
                flags,
                options.as_c_str(),
            )?;
        }
        for file in &files {
            let file = file.as_c_str();
            // These are the flags that bubblewrap wants, so it has no need to touch the mount.
            let flags =
                MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
            let protected = rustix::mount::mount_bind(file, file)
                .and_then(|()| rustix::mount::mount_remount(file, flags, c""));
            match protected {
                // It has just been removed or replaced, which ends a mount at any later time too.
                Err(Errno::NOENT | Errno::INVAL) => {}
                result => result?,
            }
        }
        Ok(rustix::process::chdir(c"/")?)
    };
    // SAFETY: the hook only makes system calls on data that was prepared before the fork.
    unsafe { command.pre_exec(mount) };
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn mount_for(
    _: &mut Command,
    overlays: &[&Overlay],
    files: &[PathBuf],
) -> std::io::Result<()> {
    if overlays.is_empty() && files.is_empty() {
        Ok(())
    } else {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
