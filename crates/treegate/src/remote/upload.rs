//! Giving a cluster those of an action's files that it lacks.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;

use bytesize::ByteSize;
use rayon::prelude::*;

use super::folder::{File, Folder, Node, Source, describe};
use super::storage::{Blob, Content};
use super::{Digest, Session};
use crate::error::{Error, Result};

/// How closely the cluster is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    /// A folder that it has is taken to be whole, since a folder is sent after what it holds.
    Quick,
    /// It is asked about every file, because it may have thrown some away.
    Thorough,
}

impl Session<'_> {
    /// Sends what the cluster lacks of `root` and the action's `own` blobs. Returns whether it
    /// lacked anything.
    pub(super) fn upload(
        &self,
        root: &Rc<Folder>,
        own: &[Vec<u8>],
        search: Search,
    ) -> Result<bool> {
        let own = own.iter().cloned().map(Node::of_bytes);
        let mut level: Vec<_> = own.chain([Node::Folder(root.clone())]).collect();
        let mut seen = HashSet::new();
        let mut files = Vec::new();
        let mut folders = Vec::new();
        while !level.is_empty() {
            level.retain(|node| digest_of(node).is_some_and(|digest| seen.insert(digest)));
            let digests: Vec<_> = level.iter().filter_map(digest_of).collect();
            let missing = self.connection.find_missing(&digests)?;
            for node in std::mem::take(&mut level) {
                let is_missing = digest_of(&node).is_some_and(|it| missing.contains(&it));
                match node {
                    Node::File(file) if is_missing => files.push(file),
                    Node::Folder(folder) if is_missing || search == Search::Thorough => {
                        let entries = self.tracked.entries(&folder)?;
                        if is_missing {
                            let blob = Blob::of(describe(&entries).0);
                            self.require_same(blob.digest == folder.digest, "a folder")?;
                            folders.push(blob);
                        }
                        level.extend(entries.into_values());
                    }
                    _ => {}
                }
            }
        }
        folders.reverse();
        let files = self.blobs_of(&files)?;
        let total = ByteSize(files.iter().chain(&folders).map(|it| it.digest.size).sum());
        let sent = Cell::new(0);
        let progress = |bytes| {
            sent.set(sent.get() + bytes);
            (self.tell)(&format!("sent {} of {total} to the cluster", ByteSize(sent.get())));
        };
        self.connection.store(&files, &progress)?;
        self.connection.store(&folders, &progress)?;
        Ok(!files.is_empty() || !folders.is_empty())
    }

    fn blobs_of(&self, files: &[File]) -> Result<Vec<Blob>> {
        let mut blobs = Vec::new();
        let mut tracked = Vec::new();
        let mut digests = Vec::new();
        for File { digest, source, .. } in files {
            self.require_room(digest, source)?;
            match source {
                Source::Ready(content) => {
                    blobs.push(Blob { digest: *digest, content: content.clone() })
                }
                Source::Tracked(place, name) => {
                    tracked.push((&**place, &name[..]));
                    digests.push(*digest);
                }
            }
        }
        let written = self.tracked.write_out(&tracked)?;
        let found = written.par_iter().map(|it| Digest::of_file(it)).collect::<Result<Vec<_>>>()?;
        for (index, (file, digest)) in written.into_iter().zip(digests).enumerate() {
            let (place, name) = tracked[index];
            self.require_same(found[index] == digest, place.path_of(name))?;
            blobs.push(Blob { digest, content: Content::File(file) });
        }
        Ok(blobs)
    }

    /// A filter may give other bytes than when the digest was noted, as Git LFS does after a fetch.
    fn require_same(&self, is_same: bool, what: impl std::fmt::Display) -> Result<()> {
        self.has_stale_digests.set(!is_same);
        match is_same {
            true => Ok(()),
            false => Err(Error::refused(format!(
                "git writes {what} differently each time, so it cannot be sent to the cluster; check its filter"
            ))),
        }
    }

    fn require_room(&self, digest: &Digest, source: &Source) -> Result<()> {
        let Some(limit) = self.connection.abilities.largest_blob.filter(|it| digest.size > *it)
        else {
            return Ok(());
        };
        let name = match source {
            Source::Tracked(place, name) => place.path_of(name).to_string(),
            Source::Ready(Content::File(path)) => path.display().to_string(),
            Source::Ready(Content::Bytes(_)) => "the gate's own data".into(),
        };
        let limit = ByteSize(limit);
        let size = ByteSize(digest.size);
        Err(self.error(&format!("takes no file above {limit}, and {name} has {size}")))
    }
}

fn digest_of(node: &Node) -> Option<Digest> {
    match node {
        Node::File(file) => Some(file.digest),
        Node::Folder(folder) => Some(folder.digest),
        Node::Link(_) => None,
    }
}
