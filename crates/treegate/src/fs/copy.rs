//! Copying and measuring whole folders.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use rayon::prelude::*;

use super::list;
use crate::cancel::CancelToken;
use crate::error::{Context, Result};

pub(crate) struct CopyRules<'a> {
    /// Absolute links into the first folder are pointed into the second.
    pub relink: (&'a Path, &'a Path),
    /// Modification times are kept, but none is later than this.
    pub not_after: SystemTime,
    pub cancel: &'a CancelToken,
}

/// Copies `from` to `to`, which must not exist, by reflink where the file system has it. What
/// vanishes meanwhile is passed over.
pub(crate) fn copy_tree(from: &Path, to: &Path, rules: &CopyRules<'_>) -> Result<()> {
    rules.cancel.check()?;
    let Ok(metadata) = from.symlink_metadata() else { return Ok(()) };
    if metadata.is_dir() {
        std::fs::create_dir(to).at("create", to)?;
        list(from).par_iter().try_for_each(|entry| {
            copy_tree(entry, &to.join(entry.file_name().unwrap_or_default()), rules)
        })
    } else if metadata.is_symlink() {
        let target = from.read_link().at("read", from)?;
        let moved = target.strip_prefix(rules.relink.0).map(|rest| rules.relink.1.join(rest));
        std::os::unix::fs::symlink(moved.unwrap_or(target.clone()), to).at("create", to)
    } else if metadata.is_file() {
        let copied = reflink_copy::reflink_or_copy(from, to)
            .and_then(|_| File::open(to)?.set_modified(metadata.modified()?.min(rules.not_after)));
        if from.exists() { copied.at("copy", from) } else { Ok(()) }
    } else {
        Ok(())
    }
}

/// The bytes that `path` and all beneath it take on the disk.
pub(crate) fn disk_use(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else { return 0 };
    let inside =
        if metadata.is_dir() { list(path).par_iter().map(|path| disk_use(path)).sum() } else { 0 };
    metadata.blocks() * 512 + inside
}
