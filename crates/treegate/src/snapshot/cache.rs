//! Files that only save time: checksummed, and made again when they do not match.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Result};
use crate::fs;

/// Changes with the shape of anything that is cached.
const CONTEXT: &str = "treegate cache 1";

pub(crate) type Checksum = [u8; 32];

/// `None` if the cache is missing, damaged or of another version.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Option<(T, Checksum)> {
    let bytes = std::fs::read(path).ok()?;
    let (body, checksum) = bytes.split_last_chunk()?;
    let intact = blake3::derive_key(CONTEXT, body) == *checksum;
    Some((intact.then(|| postcard::from_bytes(body).ok())??, *checksum))
}

pub(crate) fn save(path: &Path, value: &impl Serialize) -> Result<Checksum> {
    let mut bytes = postcard::to_stdvec(value).map_err(std::io::Error::other).at("write", path)?;
    let checksum = blake3::derive_key(CONTEXT, &bytes);
    bytes.extend(checksum);
    fs::replace(path, &bytes).map(|()| checksum)
}
