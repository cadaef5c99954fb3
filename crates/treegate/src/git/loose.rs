//! Writing loose objects: trees and bookkeeping commits, and copies of any object. No filter or setting
//! has a say in them, and `git mktree` looks up every entry of a folder each time that one of them changes.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use tempfile::TempPath;

use super::Repo;
use super::store::Store;
use crate::error::{Context, Result};
use crate::fs::{self, Stat};
use crate::ids::ObjectId;

/// `git gc` clears away files with this prefix.
const DRAFT: &str = "tmp_obj_";

/// Objects that are written but have no names yet, so that one round of syncs serves them all.
pub(super) struct Drafts<'a> {
    repo: &'a Repo,
    objects: PathBuf,
    /// Each draft with the name that it is to get.
    files: Vec<(TempPath, PathBuf)>,
}

impl Repo {
    /// Calls `write`, then syncs the objects that it added and gives them their names.
    pub(super) fn write_objects<T>(
        &self,
        write: impl FnOnce(&mut Drafts<'_>) -> Result<T>,
    ) -> Result<T> {
        let objects = self.store.as_ref().map_or_else(|| self.users_objects(), Store::objects);
        self.write_objects_in(objects, write)
    }

    pub(super) fn write_objects_in<T>(
        &self,
        objects: PathBuf,
        write: impl FnOnce(&mut Drafts<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut drafts = Drafts { repo: self, objects, files: Vec::new() };
        let result = write(&mut drafts)?;
        let paths: Vec<_> = drafts.files.iter().map(|(draft, _)| draft.to_path_buf()).collect();
        fs::sync_all(&paths)?;
        for (draft, file) in drafts.files {
            give_name(draft, &file).at("write", &file)?;
        }
        Ok(result)
    }

    pub(super) fn users_objects(&self) -> PathBuf {
        self.common_dir.join("objects")
    }

    /// The store's object folder, and then the user's.
    pub fn object_folders(&self) -> Vec<PathBuf> {
        self.store.iter().map(Store::objects).chain([self.users_objects()]).collect()
    }

    /// The file in which git finds the object first, if it is loose.
    pub(super) fn object_file(&self, id: &ObjectId) -> Option<PathBuf> {
        self.object_folders().iter().map(|objects| loose_file(objects, id)).find(|it| it.exists())
    }
}

pub(super) fn loose_file(objects: &Path, id: &ObjectId) -> PathBuf {
    let (folder, name) = id.as_str().split_at(2);
    objects.join(folder).join(name)
}

/// A file that a power cut has left empty does not count.
pub(super) fn is_loose_in(objects: &Path, id: &ObjectId) -> bool {
    Stat::of(&loose_file(objects, id)).is_some_and(|stat| stat.size > 0)
}

/// The folders in `objects` that hold loose objects.
pub(super) fn loose_folders(objects: &Path) -> Vec<PathBuf> {
    let mut folders = fs::list(objects);
    folders.retain(|folder| folder.file_name().is_some_and(|name| name.len() == 2));
    folders
}

pub(super) fn loose_files(objects: &Path) -> Vec<PathBuf> {
    loose_folders(objects).iter().flat_map(|folder| fs::list(folder)).collect()
}

impl Drafts<'_> {
    /// `kind` is `blob`, `tree` or `commit`.
    pub fn add(&mut self, kind: &str, contents: &[u8]) -> Result<ObjectId> {
        let header = format!("{kind} {}\0", contents.len());
        let id = ObjectId::from_raw(&self.repo.hash.of(&[header.as_bytes(), contents]));
        let file = loose_file(&self.objects, &id);
        // A new time keeps an object that is wanted again from being cleared away. An empty file is replaced.
        let freshened = File::open(&file).is_ok_and(|old| {
            old.metadata().is_ok_and(|it| it.len() > 0)
                && old.set_modified(SystemTime::now()).is_ok()
        });
        if !freshened {
            let draft = write_draft(&self.objects, &mut header.as_bytes().chain(contents));
            self.files.push((draft.at("write", &file)?, file));
        }
        Ok(id)
    }

    /// Adds the object `id`, of any size, from wherever git finds it.
    pub fn copy(&mut self, id: &ObjectId) -> Result<()> {
        let file = loose_file(&self.objects, id);
        let draft = self.repo.stream(id, |header, contents| {
            write_draft(&self.objects, &mut header.as_bytes().chain(contents))
        })?;
        self.files.push((draft.at("write", &file)?, file));
        Ok(())
    }

    /// Adds the object `id` as a hard link to its loose file `source`, and returns whether that was possible.
    pub fn link(&mut self, id: &ObjectId, source: &Path) -> bool {
        let link = |draft: &Path| std::fs::hard_link(source, draft);
        let Ok(draft) = tempfile::Builder::new().prefix(DRAFT).make_in(&self.objects, link) else {
            return false;
        };
        self.files.push((draft.into_temp_path(), loose_file(&self.objects, id)));
        true
    }
}

/// Permissions follow those of `objects`, which is where `core.sharedRepository` shows.
fn write_draft(objects: &Path, object: &mut dyn Read) -> io::Result<TempPath> {
    let draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(objects)?;
    let mut encoder = ZlibEncoder::new(draft, Compression::fast());
    io::copy(object, &mut encoder)?;
    let draft = encoder.finish()?;
    let mode = objects.metadata()?.permissions().mode();
    // Some file systems have no permissions to set.
    let _ = draft.as_file().set_permissions(Permissions::from_mode(mode & 0o444));
    Ok(draft.into_temp_path())
}

fn give_name(draft: TempPath, file: &Path) -> io::Result<()> {
    let folder = file.with_file_name("");
    // `git gc` removes an empty folder at any moment.
    for _ in 0..3 {
        if std::fs::create_dir(&folder).is_ok() {
            let _ = std::fs::set_permissions(
                &folder,
                draft.with_file_name("").metadata()?.permissions(),
            );
        }
        // To rename a file onto another of its own links does nothing, so the draft is dropped all the same.
        match std::fs::rename(&draft, file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => return result,
        }
    }
    Err(ErrorKind::NotFound.into())
}
