//! Paths inside a repository, as the bytes that git stores.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

/// A `/`-separated path from the root of a worktree. The root itself is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct RepoPath(BString);

impl RepoPath {
    /// It is the same for all spellings that a Mac's file system takes for one name.
    pub fn folded(&self) -> Self {
        use unicode_normalization::UnicodeNormalization;

        match std::str::from_utf8(self.as_bytes()) {
            Ok(text) if !text.is_ascii() => Self::new(
                text.nfd()
                    .flat_map(char::to_uppercase)
                    .flat_map(char::to_lowercase)
                    .collect::<String>(),
            ),
            _ => Self::new(self.as_bytes().to_ascii_lowercase()),
        }
    }

    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    pub fn from_path(path: &Path) -> Self {
        Self::new(path.as_os_str().as_bytes())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub fn to_path_buf(&self) -> PathBuf {
        self.as_path().to_owned()
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn join(&self, name: impl AsRef<[u8]>) -> Self {
        if self.is_root() {
            return Self::new(name);
        }
        Self([self.as_bytes(), name.as_ref()].join(&b'/').into())
    }

    pub fn name(&self) -> &[u8] {
        self.0.rsplit_once_str("/").map_or(self.as_bytes(), |(_, name)| name)
    }

    /// The end of its name, after the last dot.
    pub fn extension(&self) -> Option<&str> {
        self.as_path().extension().and_then(OsStr::to_str)
    }

    pub fn parent(&self) -> Self {
        self.0.rsplit_once_str("/").map_or_else(Self::default, |(parent, _)| Self::new(parent))
    }

    /// The folders above this path, innermost first, without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.parent()), |path| Some(path.parent()))
            .take_while(|path| !path.is_root())
    }

    pub fn components(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split_str("/").take(if self.is_root() { 0 } else { usize::MAX })
    }

    /// Whether it is a file of git attributes, which change how the files beside and beneath it are converted.
    pub fn is_attributes(&self) -> bool {
        self.name() == b".gitattributes"
    }

    /// Whether this is `folder` or lies beneath it.
    pub fn is_within(&self, folder: &Self) -> bool {
        let rest = self.0.strip_prefix(folder.as_bytes());
        folder.is_root() || rest.is_some_and(|rest| rest.is_empty() || rest[0] == b'/')
    }

    /// Whether this is one of `folders` or lies beneath one. The root does not count.
    pub fn is_within_any(&self, folders: &BTreeSet<Self>) -> bool {
        folders.contains(self) || self.ancestors().any(|folder| folders.contains(&folder))
    }

    /// Whether any of `paths` is this one or lies beneath it.
    pub fn holds_any(&self, paths: &BTreeSet<Self>) -> bool {
        paths.contains(self)
            || paths.range(self.join("")..).next().is_some_and(|it| it.is_within(self))
    }

    /// Whether the path stays inside the worktree and out of git's own folder.
    pub fn is_safe(&self) -> bool {
        !self.is_root() && self.components().all(is_safe_name)
    }
}

/// Whether one component is an ordinary name. `.git` has aliases on case-folding and Windows
/// file systems.
pub(crate) fn is_safe_name(name: &[u8]) -> bool {
    let is_git = |part: &[u8]| {
        let stem = part.split_str(":").next().unwrap_or(part);
        let stem = stem.trim_end_with(|c| c == '.' || c == ' ');
        stem.eq_ignore_ascii_case(b".git") || stem.eq_ignore_ascii_case(b"git~1")
    };
    !matches!(name, b"" | b"." | b"..")
        && name.find_byteset(b"/\0").is_none()
        && !name.split_str("\\").any(is_git)
}

/// Serialises a path as text even when it is not UTF-8.
pub(crate) fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
