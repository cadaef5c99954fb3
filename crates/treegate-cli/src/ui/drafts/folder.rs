//! The drafts on the disk: a private folder, with a JSON file for each.
//!
//! A file never changes. An edit writes a new one and then removes the old, so screens need no
//! lock: if two edit the same draft, both texts are kept, and a send clears only what it has sent.
//! Nothing is synced, since a key must not wait for the disk.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Draft;

const VERSION: u32 = 1;

/// The name of a file in the folder. No name is used twice.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DraftFile(String);

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// The file that this is an edit of. A kill may have left that behind.
    pub replaces: Option<DraftFile>,
    #[serde(flatten)]
    pub draft: Draft,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

pub enum Unread {
    /// Another screen has edited or sent it since it was listed.
    Gone,
    Newer(u32),
    Damaged,
    Failed(io::Error),
}

pub struct Folder {
    path: PathBuf,
    user: u32,
}

impl DraftFile {
    pub fn fresh(draft: &Draft) -> Self {
        let owner = draft.subject.run().map_or("new", |it| it.as_str());
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        Self(format!("{owner}-{random:016x}.json"))
    }
}

impl Folder {
    /// Each user has one, since a group may share the `state` folder.
    pub fn within(state: &Path) -> Self {
        let user = rustix::process::geteuid().as_raw();
        Self { path: state.join(format!("drafts-{user}")), user }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn path_of(&self, file: &DraftFile) -> PathBuf {
        self.path.join(&file.0)
    }

    pub fn list(&self) -> io::Result<Vec<DraftFile>> {
        match self.check_owner() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            result => result?,
        }
        let entries = std::fs::read_dir(&self.path)?.flatten();
        let files = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_file()));
        let names = files.filter_map(|it| it.file_name().into_string().ok());
        Ok(names.filter(|it| it.ends_with(".json")).map(DraftFile).collect())
    }

    pub fn read(&self, file: &DraftFile) -> Result<Record, Unread> {
        let bytes = std::fs::read(self.path_of(file)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Unread::Gone,
            _ => Unread::Failed(error),
        })?;
        match serde_json::from_slice(&bytes) {
            Ok(Header { version }) if version > VERSION => Err(Unread::Newer(version)),
            _ => serde_json::from_slice(&bytes).map_err(|_| Unread::Damaged),
        }
    }

    pub fn write(&self, draft: &Draft, replaces: Option<&DraftFile>) -> io::Result<DraftFile> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        self.check_owner()?;
        let record = Record { version: VERSION, replaces: replaces.cloned(), draft: draft.clone() };
        let file = DraftFile::fresh(draft);
        let mut unnamed = tempfile::NamedTempFile::new_in(&self.path)?;
        unnamed.write_all(&serde_json::to_vec(&record)?)?;
        unnamed.persist(self.path_of(&file))?;
        Ok(file)
    }

    pub fn remove(&self, file: &DraftFile) -> io::Result<()> {
        match std::fs::remove_file(self.path_of(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// Returns where the file is now. Its text may still be of use to the user.
    pub fn set_aside(&self, file: &DraftFile) -> PathBuf {
        let path = self.path_of(file);
        let aside = path.with_extension("damaged");
        if std::fs::rename(&path, &aside).is_ok() { aside } else { path }
    }

    fn check_owner(&self) -> io::Result<()> {
        let found = self.path.symlink_metadata()?;
        match found.is_dir() && found.uid() == self.user {
            true => Ok(()),
            false => Err(io::Error::other("it is not a folder of yours; move it away")),
        }
    }
}
