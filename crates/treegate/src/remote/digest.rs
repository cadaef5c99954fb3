//! The name of a blob on a cluster: the SHA-256 of its bytes, and their number.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::api;
use crate::error::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Digest {
    hash: [u8; 32],
    pub size: u64,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: Sha256::digest(bytes).into(), size: bytes.len() as u64 }
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let mut file = std::fs::File::open(path).at("read", path)?;
        let mut hasher = Sha256::new();
        let mut size = 0;
        let mut buffer = [0; 1 << 15];
        while let length @ 1.. = file.read(&mut buffer).at("read", path)? {
            hasher.update(&buffer[..length]);
            size += length as u64;
        }
        Ok(Self { hash: hasher.finalize().into(), size })
    }

    /// `None` if the cluster's message is no SHA-256 digest.
    pub(super) fn parse(digest: &api::Digest) -> Option<Self> {
        let hash = hex::decode(&digest.hash).ok()?.try_into().ok()?;
        Some(Self { hash, size: digest.size_bytes.try_into().ok()? })
    }

    pub fn hex(&self) -> String {
        hex::encode(self.hash)
    }

    pub(super) fn message(&self) -> api::Digest {
        api::Digest { hash: self.hex(), size_bytes: self.size.cast_signed() }
    }
}

/// As the protocol's resource names have it.
impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.hex(), self.size)
    }
}
