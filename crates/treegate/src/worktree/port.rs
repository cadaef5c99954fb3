//! `TREEGATE_PORT`: the first of ten ports that are one worktree's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::fs::{self, Lock};
use crate::site::Site;

/// Below the range that Linux hands out by itself.
const FIRST: u16 = 20_000;
const BLOCKS: u16 = 1_200;

type Ports = BTreeMap<u16, String>;

/// The port of the worktree at `root`, if it was given one.
pub(crate) fn port_of(site: &Site, root: &Path) -> Option<u16> {
    let ports: Ports = fs::read_json(&file(site))?;
    ports.into_iter().find(|(_, owner)| *owner == root.to_string_lossy()).map(|(port, _)| port)
}

/// The same port for as long as `root` exists, and no other worktree's.
pub(crate) fn assign_port(site: &Site, root: &Path) -> Result<u16> {
    if let Some(port) = port_of(site, root) {
        return Ok(port);
    }
    let _lock = Lock::acquire(&site.lock_path("ports"))?;
    let mut ports: Ports = fs::read_json(&file(site)).unwrap_or_default();
    ports.retain(|_, owner| Path::new(owner).exists());
    // Starting from the path's hash keeps different repositories mostly apart too.
    let [a, b, ..] = *blake3::hash(root.as_os_str().as_encoded_bytes()).as_bytes();
    let start = u16::from_le_bytes([a, b]) % BLOCKS;
    let mut candidates = (start..start + BLOCKS).map(|block| FIRST + block % BLOCKS * 10);
    let full = || {
        Error::refused(format!(
            "this repository has {BLOCKS} worktrees; remove some with `treegate prune`"
        ))
    };
    let port = candidates.find(|port| !ports.contains_key(port)).ok_or_else(full)?;
    ports.insert(port, root.to_string_lossy().into_owned());
    fs::replace_json(&file(site), &ports)?;
    Ok(port)
}

fn file(site: &Site) -> PathBuf {
    site.state.join("ports.json")
}
