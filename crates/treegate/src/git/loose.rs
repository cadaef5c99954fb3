//! Writing trees and bookkeeping commits as loose objects. No filter or setting has a say in them,
//! and `git mktree` looks up every entry of a folder each time that one of them changes.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::Repo;
use crate::error::{Context, Result};
use crate::ids::ObjectId;

impl Repo {
    /// `kind` is `tree` or `commit`.
    pub(super) fn write_object(&self, kind: &str, contents: &[u8]) -> Result<ObjectId> {
        let header = format!("{kind} {}\0", contents.len());
        let pieces = [header.as_bytes(), contents];
        let id = ObjectId::from_raw(&self.hash.of(&pieces));
        let file = self.object_file(&id);
        // A new time keeps `git gc` off an object that is wanted again. A power cut can leave an empty one.
        let freshened = File::open(&file).is_ok_and(|old| {
            old.metadata().is_ok_and(|it| it.len() > 0)
                && old.set_modified(SystemTime::now()).is_ok()
        });
        if !freshened {
            write(&self.common_dir.join("objects"), &file, &pieces).at("write", &file)?;
        }
        Ok(id)
    }

    /// Where the object is, if it is loose.
    pub(super) fn object_file(&self, id: &ObjectId) -> PathBuf {
        let (folder, name) = id.as_str().split_at(2);
        self.common_dir.join("objects").join(folder).join(name)
    }
}

/// Permissions follow those of `objects`, which is where `core.sharedRepository` shows.
fn write(objects: &Path, file: &Path, pieces: &[&[u8]]) -> io::Result<()> {
    let (mode, folder) = (objects.metadata()?.permissions().mode(), file.with_file_name(""));
    // `git gc` clears away files with this prefix.
    let draft = tempfile::Builder::new().prefix("tmp_obj_").tempfile_in(objects)?;
    let mut encoder = ZlibEncoder::new(draft, Compression::fast());
    pieces.iter().try_for_each(|piece| encoder.write_all(piece))?;
    let mut draft = encoder.finish()?;
    // Some file systems have no permissions to set.
    let _ = draft.as_file().set_permissions(Permissions::from_mode(mode & 0o444));
    // It also removes an empty folder at any moment.
    for _ in 0..3 {
        if std::fs::create_dir(&folder).is_ok() {
            let _ = std::fs::set_permissions(&folder, Permissions::from_mode(mode & 0o7777));
        }
        match draft.persist(file) {
            Err(failed) if failed.error.kind() == ErrorKind::NotFound => draft = failed.file,
            result => return result.map(drop).map_err(io::Error::from),
        }
    }
    Err(ErrorKind::NotFound.into())
}
