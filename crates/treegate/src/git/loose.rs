//! Writing trees and bookkeeping commits as loose objects. No filter or setting has a say in them,
//! and `git mktree` looks up every entry of a folder each time that one of them changes.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use tempfile::TempPath;

use super::Repo;
use crate::error::{Context, Result};
use crate::fs;
use crate::ids::ObjectId;

/// Objects that are written but have no names yet, so that one round of syncs serves them all.
pub(super) struct Drafts<'a> {
    repo: &'a Repo,
    /// Each draft with the name that it is to get.
    files: Vec<(TempPath, PathBuf)>,
}

impl Repo {
    /// Calls `write`, then syncs the objects that it added and gives them their names.
    pub(super) fn write_objects<T>(
        &self,
        write: impl FnOnce(&mut Drafts<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut drafts = Drafts { repo: self, files: Vec::new() };
        let result = write(&mut drafts)?;
        let paths: Vec<_> = drafts.files.iter().map(|(draft, _)| draft.to_path_buf()).collect();
        fs::sync_all(&paths)?;
        for (draft, file) in drafts.files {
            give_name(draft, &file).at("write", &file)?;
        }
        Ok(result)
    }

    /// Where the object is, if it is loose.
    pub(super) fn object_file(&self, id: &ObjectId) -> PathBuf {
        let (folder, name) = id.as_str().split_at(2);
        self.common_dir.join("objects").join(folder).join(name)
    }
}

impl Drafts<'_> {
    /// `kind` is `tree` or `commit`.
    pub fn add(&mut self, kind: &str, contents: &[u8]) -> Result<ObjectId> {
        let header = format!("{kind} {}\0", contents.len());
        let pieces = [header.as_bytes(), contents];
        let id = ObjectId::from_raw(&self.repo.hash.of(&pieces));
        let file = self.repo.object_file(&id);
        // A new time keeps `git gc` off an object that is wanted again. An empty file is replaced.
        let freshened = File::open(&file).is_ok_and(|old| {
            old.metadata().is_ok_and(|it| it.len() > 0)
                && old.set_modified(SystemTime::now()).is_ok()
        });
        if !freshened {
            let draft = write_draft(&self.repo.common_dir.join("objects"), &pieces);
            self.files.push((draft.at("write", &file)?, file));
        }
        Ok(id)
    }
}

/// Permissions follow those of `objects`, which is where `core.sharedRepository` shows.
fn write_draft(objects: &Path, pieces: &[&[u8]]) -> io::Result<TempPath> {
    // `git gc` clears away files with this prefix.
    let draft = tempfile::Builder::new().prefix("tmp_obj_").tempfile_in(objects)?;
    let mut encoder = ZlibEncoder::new(draft, Compression::fast());
    pieces.iter().try_for_each(|piece| encoder.write_all(piece))?;
    let (draft, mode) = (encoder.finish()?, objects.metadata()?.permissions().mode());
    // Some file systems have no permissions to set.
    let _ = draft.as_file().set_permissions(Permissions::from_mode(mode & 0o444));
    Ok(draft.into_temp_path())
}

fn give_name(mut draft: TempPath, file: &Path) -> io::Result<()> {
    let folder = file.with_file_name("");
    // `git gc` removes an empty folder at any moment.
    for _ in 0..3 {
        if std::fs::create_dir(&folder).is_ok() {
            let _ = std::fs::set_permissions(
                &folder,
                draft.with_file_name("").metadata()?.permissions(),
            );
        }
        match draft.persist(file) {
            Err(failed) if failed.error.kind() == ErrorKind::NotFound => draft = failed.path,
            result => return result.map_err(io::Error::from),
        }
    }
    Err(ErrorKind::NotFound.into())
}
