//! An open folder. Everything here is relative to its handle and follows no symlink, so a link
//! planted on the way cannot lead a write or a deletion elsewhere.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::BString;
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::{FileKind, Stat, fault};
use crate::error::{Context, Result};
use crate::ids::RunId;
use crate::path::RepoPath;

const FOLDER: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A walk keeps at most this many folders open, so that no depth can use up the descriptors.
pub(crate) const MAX_OPEN_LEVELS: usize = 24;

#[derive(Debug)]
pub(crate) struct Dir {
    fd: OwnedFd,
    /// For messages only.
    path: PathBuf,
}

impl Dir {
    /// Fails if the last component is a symlink.
    pub fn open(path: &Path) -> Result<Self> {
        let fd = rustix::fs::open(path, FOLDER, Mode::empty()).at("open the folder", path)?;
        Ok(Self { fd, path: path.to_owned() })
    }

    pub fn path_of(&self, name: &[u8]) -> PathBuf {
        self.path.join(OsStr::from_bytes(name))
    }

    /// `None` if `name` is missing or not a real folder.
    pub fn child(&self, name: &[u8]) -> Result<Option<Self>> {
        match rustix::fs::openat(&self.fd, name, FOLDER, Mode::empty()) {
            Ok(fd) => Ok(Some(Self { fd, path: self.path_of(name) })),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(error) => Err(error).at("open the folder", self.path_of(name)),
        }
    }

    /// As [`child`](Self::child), in a tree that treegate owns: takes back lost permissions.
    pub fn owned_child(&self, name: &[u8]) -> Result<Option<Self>> {
        let Some(stat) = self.stat(name)?.filter(|stat| stat.kind == FileKind::Folder) else {
            return Ok(None);
        };
        if stat.permissions & 0o700 != 0o700 {
            self.set_permissions(name, stat.permissions | 0o700)?;
        }
        self.child(name)
    }

    pub fn descend(&self, folder: &RepoPath) -> Result<Option<Self>> {
        let start = Some(self.duplicate()?);
        folder.components().try_fold(start, |dir, name| dir.map_or(Ok(None), |dir| dir.child(name)))
    }

    /// Makes the folders that are missing on the way.
    pub fn descend_creating(&self, folder: &RepoPath) -> Result<Self> {
        folder.components().try_fold(self.duplicate()?, |dir, name| {
            if let Some(child) = dir.child(name)? {
                return Ok(child);
            }
            let path = dir.path_of(name);
            fault::point("mkdir", &path)?;
            rustix::fs::mkdirat(&dir.fd, name, Mode::from_raw_mode(0o777)).at("create", &path)?;
            dir.child(name)?.ok_or(Errno::NOTDIR).at("open the folder", &path)
        })
    }

    pub fn own_stat(&self) -> Result<Stat> {
        rustix::fs::fstat(&self.fd).map(Stat::from).at("examine", &self.path)
    }

    pub fn stat(&self, name: &[u8]) -> Result<Option<Stat>> {
        match rustix::fs::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Ok(Some(stat.into())),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error).at("examine", self.path_of(name)),
        }
    }

    pub fn stat_path(&self, path: &RepoPath) -> Result<Option<Stat>> {
        self.descend(&path.parent())?.map_or(Ok(None), |parent| parent.stat(path.name()))
    }

    pub fn names(&self) -> Result<Vec<BString>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::read_from(&self.fd).at("list", &self.path)? {
            let entry = entry.at("list", &self.path)?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names.push(name.into());
            }
        }
        Ok(names)
    }

    pub fn open_file(&self, name: &[u8]) -> Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let fd = rustix::fs::openat(&self.fd, name, flags, Mode::empty());
        fd.map(File::from).at("read", self.path_of(name))
    }

    /// Makes the file `name`, which must not exist. It appears whole.
    pub fn put(&self, name: &[u8], content: &[u8]) -> Result<()> {
        let draft = RunId::random();
        let path = self.path_of(name);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let fd = rustix::fs::openat(&self.fd, draft.as_str(), flags, Mode::RUSR | Mode::WUSR);
        std::io::Write::write_all(&mut File::from(fd.at("create", &path)?), content)
            .at("write", &path)?;
        self.move_to(draft.as_str().as_bytes(), self, name)
    }

    pub fn read_link(&self, name: &[u8]) -> Result<Vec<u8>> {
        let target = rustix::fs::readlinkat(&self.fd, name, Vec::new());
        Ok(target.at("read", self.path_of(name))?.into_bytes())
    }

    /// `name` must be known not to be a symlink.
    pub fn set_permissions(&self, name: &[u8], permissions: u32) -> Result<()> {
        let mode = Mode::from_raw_mode(permissions as _);
        rustix::fs::chmodat(&self.fd, name, mode, AtFlags::empty()).at("chmod", self.path_of(name))
    }

    /// Moves `name` to `to_name` in `to`, which must not exist.
    pub fn move_to(&self, name: &[u8], to: &Self, to_name: &[u8]) -> Result<()> {
        self.rename(name, to, to_name, RenameFlags::NOREPLACE)
    }

    /// Moves `path`, in a tree that treegate owns, to the same path in the folder `to`. A read-only
    /// folder cannot be moved, so it gets its permissions back.
    pub fn move_path(&self, path: &RepoPath, to: &Path) -> Result<()> {
        let Some(folder) = self.descend(&path.parent())? else { return Ok(()) };
        folder.owned_child(path.name())?;
        let place = Self::open(to)?.descend_creating(&path.parent())?.path_of(path.name());
        std::fs::rename(folder.path_of(path.name()), place).at("move", path.as_path())
    }

    /// Swaps two files in one atomic operation.
    pub fn exchange(&self, name: &[u8], with: &Self, with_name: &[u8]) -> Result<()> {
        self.rename(name, with, with_name, RenameFlags::EXCHANGE)
    }

    /// Whether a rename can move files between the two. Equal device numbers do not say so: a bind
    /// mount has its source's.
    pub fn shares_mount_with(&self, other: &Self) -> bool {
        let absent = ".treegate-no-such-file";
        let device = |dir: &Self| rustix::fs::fstat(&dir.fd).map(|stat| stat.st_dev);
        device(self) == device(other)
            && rustix::fs::renameat(&self.fd, absent, &other.fd, absent) != Err(Errno::XDEV)
    }

    /// Removes the folder `name` if it is empty, and says whether it did.
    pub fn remove_if_empty(&self, name: &[u8]) -> Result<bool> {
        fault::point("rmdir", &self.path_of(name))?;
        Ok(rustix::fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR).is_ok())
    }

    /// Removes `name` and all beneath it. A symlink goes; its target stays.
    pub fn remove_all(&self, name: &[u8]) -> Result<()> {
        self.remove_below(name, None, 0)
    }

    /// `top` is the outermost folder that is being removed, and `depth` counts from there.
    fn remove_below(&self, name: &[u8], top: Option<&Self>, depth: usize) -> Result<()> {
        // A git that a killed treegate left running may still be adding files.
        let mut tries = 0;
        loop {
            let mut flags = AtFlags::empty();
            if let Some(folder) = self.owned_child(name)? {
                // Each level holds a descriptor, so what is deeper moves up, for the next round there.
                if let Some(top) = top.filter(|_| depth >= MAX_OPEN_LEVELS) {
                    return self.move_to(name, top, RunId::random().as_str().as_bytes());
                }
                let top = top.or(Some(&folder));
                folder
                    .names()?
                    .iter()
                    .try_for_each(|name| folder.remove_below(name, top, depth + 1))?;
                flags = AtFlags::REMOVEDIR;
            }
            fault::point("remove", &self.path_of(name))?;
            match rustix::fs::unlinkat(&self.fd, name, flags) {
                Err(Errno::NOTEMPTY) if tries < 1000 => tries += 1,
                Err(Errno::NOENT) => return Ok(()),
                result => return result.at("remove", self.path_of(name)),
            }
        }
    }

    pub fn remove_path(&self, path: &RepoPath) -> Result<()> {
        self.descend(&path.parent())?.map_or(Ok(()), |parent| parent.remove_all(path.name()))
    }

    fn rename(&self, name: &[u8], to: &Self, to_name: &[u8], flags: RenameFlags) -> Result<()> {
        let path = to.path_of(to_name);
        fault::point("rename", &path)?;
        match rustix::fs::renameat_with(&self.fd, name, &to.fd, to_name, flags) {
            Err(Errno::INVAL | Errno::NOTSUP) => {
                let cause =
                    "its file system cannot swap files atomically; land on a branch instead";
                Err(std::io::Error::other(cause)).at("replace", path)
            }
            result => result.at("replace", path),
        }
    }

    fn duplicate(&self) -> Result<Self> {
        Ok(Self { fd: self.fd.try_clone().at("open", &self.path)?, path: self.path.clone() })
    }
}

/// Removes `path` and all beneath it, if it exists. Refuses when its parent is a symlink.
pub(crate) fn remove_all(path: &Path) -> Result<()> {
    match (path.parent(), path.file_name(), Stat::of(path)) {
        (Some(parent), Some(name), Some(_)) => Dir::open(parent)?.remove_all(name.as_bytes()),
        _ => Ok(()),
    }
}
