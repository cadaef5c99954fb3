//! Keeping a login file and its copy in a stand-in equal.
//!
//! A refresh token often works only once. So a refreshed login must reach the real file at once, and
//! from there the copies of all the other agents that are running.

use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::error::{Context, Result};
use crate::fs::{self, Dir};

const MAX_BYTES: u64 = 1 << 20;

pub(super) struct Login {
    real: PathBuf,
    copy: PathBuf,
    /// What both held when they were last equal.
    agreed: Option<Vec<u8>>,
}

impl Login {
    pub fn new(real: PathBuf, copy: PathBuf) -> Self {
        Self { real, copy, agreed: None }
    }

    /// If both have changed, the real one counts. A login that the user lacks is never made.
    pub fn exchange(&mut self) -> Result<()> {
        let place = fs::canonical(&self.real);
        let Some(real) = read(&place) else { return Ok(()) };
        let (to, content) = match (&self.agreed, read(&self.copy)) {
            (None, _) => (&self.copy, real),
            (Some(agreed), _) if *agreed != real && can_follow(agreed, &real) => (&self.copy, real),
            (Some(agreed), Some(copy))
                if copy != *agreed && real == *agreed && can_follow(agreed, &copy) =>
            {
                (&place, copy)
            }
            _ => return Ok(()),
        };
        write(to, &content).at("write", to)?;
        self.agreed = Some(content);
        Ok(())
    }
}

/// False for a file that is only half written, or has been emptied.
fn can_follow(old: &[u8], new: &[u8]) -> bool {
    let is_object =
        |it| serde_json::from_slice::<Map<String, Value>>(it).is_ok_and(|it| !it.is_empty());
    !new.is_empty() && (is_object(new) || !is_object(old))
}

/// It is `None` for anything but a plain file of a login's size. A link is not followed.
fn read(path: &Path) -> Option<Vec<u8>> {
    let file = Dir::open(path.parent()?).ok()?.open_file(path.file_name()?.as_bytes()).ok()?;
    file.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_BYTES)?;
    let mut content = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut content).ok().map(|_| content)
}

/// The new file is the user's alone, and takes the old one's place whole.
fn write(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}
