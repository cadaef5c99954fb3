//! JSON files that processes of different treegate versions share.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{read, replace_json};
use crate::error::{Error, Result};

/// What a file turned out to hold.
pub(crate) enum Stored<T> {
    Missing,
    /// It is damaged, or has an earlier shape.
    Unreadable,
    Found(T),
}

#[derive(Serialize, Deserialize)]
struct WithVersion<T> {
    /// A file from before there were versions counts as 0.
    #[serde(default)]
    version: u32,
    #[serde(flatten)]
    value: T,
}

/// Fails if the file has a later version than `version`.
pub(crate) fn read_versioned<T: DeserializeOwned>(path: &Path, version: u32) -> Result<Stored<T>> {
    let Some(bytes) = read(path)? else { return Ok(Stored::Missing) };
    if let Ok(header) = serde_json::from_slice::<WithVersion<serde::de::IgnoredAny>>(&bytes) {
        Error::check_format(path, header.version, version)?;
    }
    Ok(serde_json::from_slice(&bytes).map_or(Stored::Unreadable, Stored::Found))
}

pub(crate) fn replace_versioned(path: &Path, version: u32, value: &impl Serialize) -> Result<()> {
    replace_json(path, &WithVersion { version, value })
}
