//! One changed path in a report, and how it travels as JSON.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::words;

words!(
    /// What happened to a path, as git's letter.
    #[derive(JsonSchema)]
    ChangeStatus {
        /// Added.
        Added = "A",
        /// Changed in content or mode.
        Modified = "M",
        /// Deleted.
        Deleted = "D",
        /// Moved from `old_path`.
        Renamed = "R",
        /// Copied from `old_path`.
        Copied = "C",
        /// Turned from a file into a link, or the like.
        TypeChanged = "T",
    }
);

/// One changed path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "ChangeJson", from = "ChangeJson")]
#[non_exhaustive]
pub struct FileChange {
    /// The path, from the root of the checkout.
    pub path: PathBuf,
    /// What happened to it.
    pub status: ChangeStatus,
    /// Where a renamed or copied file came from.
    pub old_path: Option<PathBuf>,
}

impl FileChange {
    /// Its path, and its old one if it has moved.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.old_path.as_deref().into_iter().chain([self.path.as_path()])
    }
}

/// The size of the change to one file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FileStat {
    /// The file, and what happened to it.
    #[serde(flatten)]
    pub change: FileChange,
    /// How many lines were added. It is `None` for a binary or very large file.
    pub added: Option<u64>,
    /// How many were removed.
    pub removed: Option<u64>,
}

/// JSON has only Unicode text, so a path that is not UTF-8 travels as bytes too.
#[derive(Serialize, Deserialize, JsonSchema)]
struct ChangeJson {
    path: String,
    status: ChangeStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    old_path: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    path_bytes: Option<Vec<u8>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    old_path_bytes: Option<Vec<u8>>,
}

impl From<FileChange> for ChangeJson {
    fn from(change: FileChange) -> Self {
        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let bytes =
            |path: &PathBuf| path.to_str().is_none().then(|| path.as_os_str().as_bytes().to_vec());
        Self {
            path: text(&change.path),
            status: change.status,
            old_path: change.old_path.as_ref().map(text),
            path_bytes: bytes(&change.path),
            old_path_bytes: change.old_path.as_ref().and_then(bytes),
        }
    }
}

impl From<ChangeJson> for FileChange {
    fn from(json: ChangeJson) -> Self {
        let path = |text: String, bytes: Option<Vec<u8>>| {
            PathBuf::from(OsString::from_vec(bytes.unwrap_or(text.into_bytes())))
        };
        Self {
            path: path(json.path, json.path_bytes),
            status: json.status,
            old_path: json.old_path.map(|text| path(text, json.old_path_bytes)),
        }
    }
}
