//! What a path holds, byte for byte.

use serde::{Deserialize, Serialize};

use super::{Dir, FileKind};
use crate::error::{Context, Result};
use crate::path::RepoPath;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    /// No file: nothing at all, or a folder.
    Absent,
    File {
        digest: String,
        executable: bool,
    },
    Symlink {
        target: Vec<u8>,
    },
    Special,
}

impl Content {
    pub fn at(top: &Dir, path: &RepoPath) -> Result<Self> {
        top.descend(&path.parent())?
            .map_or(Ok(Self::Absent), |parent| Self::of(&parent, path.name()))
    }

    pub fn of(dir: &Dir, name: &[u8]) -> Result<Self> {
        let Some(stat) = dir.stat(name)? else { return Ok(Self::Absent) };
        Ok(match stat.kind {
            FileKind::Folder => Self::Absent,
            FileKind::Special => Self::Special,
            FileKind::Symlink => Self::Symlink { target: dir.read_link(name)? },
            FileKind::File => {
                let mut hasher = blake3::Hasher::new();
                hasher.update_reader(dir.open_file(name)?).at("read", dir.path_of(name))?;
                Self::File {
                    digest: hasher.finalize().to_hex().to_string(),
                    executable: stat.permissions & 0o100 != 0,
                }
            }
        })
    }
}
