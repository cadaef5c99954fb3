//! Reading what git commands print.

use bstr::ByteSlice;

use super::{Entry, Mode};
use crate::error::{Error, Result};
use crate::ids::ObjectId;
use crate::path::RepoPath;

/// The NUL-ended fields of `-z` output.
pub(super) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split_inclusive(|&byte| byte == 0)
        .map(|field| field.strip_suffix(b"\0").unwrap_or(field))
}

pub(super) fn parse_id(command: &str, hex: &[u8]) -> Result<ObjectId> {
    ObjectId::parse(hex).ok_or_else(|| unexpected(command, hex))
}

pub(super) fn unexpected(command: &str, output: &[u8]) -> Error {
    Error::git(command, format!("unexpected output {:?}", output.as_bstr()))
}

/// Git's line for an entry of an index: its mode, id and stage, and after a tab its path.
pub(super) fn parse_stage(line: &[u8]) -> Option<(RepoPath, Entry, usize)> {
    let (about, path) = line.split_once_str("\t")?;
    let mut words = about.split_str(" ");
    let entry = Entry { mode: Mode::parse(words.next()?)?, id: ObjectId::parse(words.next()?)? };
    Some((RepoPath::new(path), entry, words.next()?.to_str().ok()?.parse().ok()?))
}
