//! The files that an action finds, as a tree in which each folder is named by all that it holds.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use bstr::ByteSlice;
use prost::Message;

use super::storage::Content;
use super::tree_folder::TreeFolder;
use super::{Digest, Repair, api};
use crate::error::{Context, Result};
use crate::fs::{FileKind, Stat};
use crate::ids::short_name;
use crate::path::RepoPath;

pub(crate) type Entries = BTreeMap<Vec<u8>, Node>;

#[derive(Clone)]
pub(crate) enum Node {
    File(File),
    Link(RepoPath),
    Folder(Rc<Folder>),
}

#[derive(Clone)]
pub(crate) struct File {
    pub digest: Digest,
    pub is_executable: bool,
    pub(super) source: Source,
}

/// Where a file's bytes can be had, should the cluster lack them.
#[derive(Clone)]
pub(super) enum Source {
    Ready(Content),
    /// Git has to write it out first. It has this name in that folder.
    Tracked(Rc<TreeFolder>, Vec<u8>),
}

pub(crate) struct Folder {
    pub digest: Digest,
    pub repairs: Vec<Repair>,
    pub(super) listing: Listing,
}

pub(super) enum Listing {
    Listed(Entries),
    /// Its digest was known, so it has not been read.
    Tracked(Rc<TreeFolder>),
}

impl Node {
    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        let digest = Digest::of(&bytes);
        Self::File(File {
            digest,
            is_executable: false,
            source: Source::Ready(Content::Bytes(bytes)),
        })
    }

    /// The file or the link at `path` on this machine. It is `None` for anything else.
    pub fn on_disk(path: &Path) -> Result<Option<Self>> {
        use std::os::unix::fs::PermissionsExt;

        Ok(match Stat::of(path).map(|it| it.kind) {
            Some(FileKind::File) => Some(Self::File(File {
                digest: Digest::of_file(path)?,
                is_executable: path.metadata().at("read", path)?.permissions().mode() & 0o100 != 0,
                source: Source::Ready(Content::File(path.into())),
            })),
            Some(FileKind::Symlink) => {
                Some(Self::Link(RepoPath::from_path(&path.read_link().at("read", path)?)))
            }
            _ => None,
        })
    }

    pub fn empty_folder() -> Self {
        Self::Folder(Folder::of(Entries::new()))
    }
}

impl Folder {
    pub fn of(entries: Entries) -> Rc<Self> {
        let (message, repairs) = describe(&entries);
        Rc::new(Self { digest: Digest::of(&message), repairs, listing: Listing::Listed(entries) })
    }
}

/// The message that a cluster stores for a folder, and the repairs, outermost first.
pub(super) fn describe(entries: &Entries) -> (Vec<u8>, Vec<Repair>) {
    let mut folder = api::Directory::default();
    let mut repairs = Vec::new();
    let mut in_order = BTreeMap::new();
    for (real_name, node) in entries {
        let path = RepoPath::new(real_name);
        if let Node::Link(target) = node
            && (target.as_path().is_absolute() || !target.as_bytes().is_utf8())
        {
            repairs.push(Repair::Link { path, target: target.clone() });
            continue;
        }
        let name = real_name.to_str().map(String::from).unwrap_or_else(|_| {
            let name = format!(".treegate-{}", short_name(real_name));
            repairs.push(Repair::Rename { from: RepoPath::new(&name), to: path.clone() });
            name
        });
        if let Node::Folder(inner) = node {
            repairs.extend(inner.repairs.iter().map(|it| it.within(&path)));
        }
        in_order.insert(name, node);
    }
    for (name, node) in in_order {
        match node {
            Node::File(File { digest, is_executable, .. }) => folder.files.push(api::FileNode {
                name,
                digest: Some(digest.message()),
                is_executable: *is_executable,
                node_properties: None,
            }),
            Node::Link(target) => folder.symlinks.push(api::SymlinkNode {
                name,
                target: target.to_string(),
                node_properties: None,
            }),
            Node::Folder(inner) => folder
                .directories
                .push(api::DirectoryNode { name, digest: Some(inner.digest.message()) }),
        }
    }
    (folder.encode_to_vec(), repairs)
}
