//! Reading and changing a user's index in process, where it is a plain one.
//!
//! Git parses, examines and rewrites every entry to change one, which on a large repository takes
//! longer than all the rest of a step. Whatever is not plain is left to git.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::index_file::{IndexFile, RawEntry, encode};
use super::{Difference, Entry, Repo};
use crate::error::{Context, Result};
use crate::path::RepoPath;

impl Repo {
    /// Makes this worktree's index equal to its HEAD, and changes no file. This is left to git.
    pub fn reset_index(&self) -> Result<()> {
        self.git("reset").arg("-q").run().map(drop)
    }

    /// Every path whose entry in the index `new` differs in any way from that in `old`, with its
    /// new entry. It is `None` if either index is not plain.
    pub fn index_differences(
        &self,
        old: Vec<u8>,
        new: Vec<u8>,
    ) -> Option<BTreeMap<RepoPath, Option<Entry>>> {
        let [old, new] = [old, new].map(|bytes| IndexFile::of(bytes, self.hash));
        let mut before = old.plain_entries()?.into_iter().peekable();
        let mut after = new.plain_entries()?.into_iter().peekable();
        let mut differences = BTreeMap::new();
        while let Some(path) =
            [before.peek(), after.peek()].into_iter().flatten().map(|it| it.path).min()
        {
            let is_here = |it: &RawEntry<'_>| it.path == path;
            let was = before.next_if(is_here);
            let is = after.next_if(is_here);
            if was.map(|it| it.bytes) != is.map(|it| it.bytes) {
                differences.insert(RepoPath::new(path), is.and_then(|it| new.entry(it)));
            }
        }
        Some(differences)
    }

    /// Writes to `draft` this worktree's index with the `differences` made, which its files have
    /// already. Returns `false`, and writes nothing, if the index is not plain.
    pub fn draft_plain_index(&self, differences: &[Difference], draft: &Path) -> Result<bool> {
        let path = self.git_dir.join("index");
        let (Ok(state), Ok(index)) = (path.metadata(), IndexFile::read(&path, self.hash)) else {
            return Ok(false);
        };
        if index.plain_entries().is_none() || index.has_aids() {
            return Ok(false);
        }
        // Git reads a file if it is not older than the index, whatever its entry says. The draft
        // keeps the index's time, so that goes for the new files and all that it went for before.
        let encoded = |it: &Difference| {
            let file = self.work_tree.join(it.path.as_path()).symlink_metadata().ok();
            let is_newer = |it: &std::fs::Metadata| {
                (it.mtime(), it.mtime_nsec()) >= (state.mtime(), state.mtime_nsec())
            };
            Some(encode(&it.path, it.new.as_ref()?, file.filter(is_newer).as_ref()))
        };
        let entries: Vec<_> = differences.iter().map(encoded).collect();
        let splices =
            differences.iter().zip(&entries).map(|(it, new)| (it.path.as_bytes(), new.as_deref()));
        index.write_spliced(draft, &splices.collect())?;
        let date = |file: std::fs::File| file.set_modified(state.modified()?);
        std::fs::File::open(draft).and_then(date).at("write", draft).map(|()| true)
    }
}
