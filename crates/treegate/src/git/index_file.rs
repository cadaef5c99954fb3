//! Index files, read and spliced as bytes, in version 2 of gitformat-index(5).
//!
//! Git still converts every file and notes its state; this only moves the entries that it wrote.
//! Having git change one entry means a process that parses, hashes and rewrites them all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use bstr::ByteSlice;
use gix_validate::path::component;

use super::hash::Hash;
use super::{Entry, Mode};
use crate::error::{Context, Result};
use crate::fs::Overwriter;
use crate::ids::ObjectId;
use crate::path::RepoPath;

const SIGNATURE: &[u8; 8] = b"DIRC\0\0\0\x02";
const HEADER: usize = 12;
/// Within an entry: the file's state with its mode, then the id, two bytes of flags, and the path.
const MODE: usize = 24;
const ID: usize = 40;

pub(super) struct IndexFile {
    bytes: Box<dyn Deref<Target = [u8]>>,
    hash: Hash,
    /// Whether what is written from it gets a checksum.
    is_summed: bool,
}

/// One entry, as the file has it.
#[derive(Clone, Copy)]
pub(super) struct RawEntry<'a> {
    pub path: &'a [u8],
    pub bytes: &'a [u8],
}

/// Each path's new entry; `None` removes it.
pub(super) type Splices<'a> = BTreeMap<&'a [u8], Option<&'a [u8]>>;

impl IndexFile {
    /// Whether the file is an index of the version that this reads.
    pub fn is_at(path: &Path) -> bool {
        let mut start = [0; 8];
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == *SIGNATURE
    }

    pub fn read(path: &Path, hash: Hash) -> Result<Self> {
        Ok(Self::of(std::fs::read(path).at("read", path)?, hash))
    }

    pub fn of(bytes: Vec<u8>, hash: Hash) -> Self {
        Self { bytes: Box::new(bytes), hash, is_summed: true }
    }

    /// As [`read`](Self::read), for a file that nothing writes while this is kept. For a large
    /// one that takes a fraction of the time.
    #[allow(unsafe_code, reason = "a mapped file could change under its reader")]
    pub fn map(path: &Path, hash: Hash) -> Result<Self> {
        let file = std::fs::File::open(path).at("read", path)?;
        // SAFETY: the caller sees to it that the file does not change.
        let bytes =
            unsafe { memmap2::MmapOptions::new().populate().map(&file) }.at("read", path)?;
        Ok(Self { bytes: Box::new(bytes), hash, is_summed: true })
    }

    /// A large index is then written with zeros for its checksum, as with git's `index.skipHash`.
    /// Only `git fsck` before 2.40 minds that, and libgit2 before 1.8.
    pub fn unsummed_if_large(self) -> Self {
        Self { is_summed: self.bytes.len() < 1 << 20, ..self }
    }

    /// Its entries, unless one is unmerged or an extension changes their meaning, as in a split index.
    pub fn plain_entries(&self) -> Option<Vec<RawEntry<'_>>> {
        const STAGE_AND_EXTENDED: u8 = 0x70;
        let mut entries = Vec::new();
        let mut names = extension_names(self.each_raw_entry(|raw| entries.push(raw)).ok()?);
        let is_plain =
            |raw: &RawEntry<'_>| raw.bytes[ID + self.hash.length()] & STAGE_AND_EXTENDED == 0;
        (names.all(|name| name[0].is_ascii_uppercase()) && entries.iter().all(is_plain))
            .then_some(entries)
    }

    /// Whether it has an extension that splicing would drop, such as the cache of untracked files.
    pub fn has_aids(&self) -> bool {
        self.each_raw_entry(|_| {})
            .is_ok_and(|all| extension_names(all).any(|name| name != b"TREE"))
    }

    /// Writes an index that knows nothing of its files' state. Like git, it passes over a path
    /// that must not be checked out.
    pub fn create(path: &Path, hash: Hash, entries: &BTreeMap<RepoPath, Entry>) -> Result<()> {
        let valid = entries.iter().filter(|(path, entry)| is_valid(path, entry.mode));
        let entries: Vec<_> =
            valid.map(|(path, entry)| (path, encode(path, entry, None))).collect();
        let splices = entries.iter().map(|(path, bytes)| (path.as_bytes(), Some(&bytes[..])));
        let empty = [&SIGNATURE[..], &vec![0; 4 + hash.length()]].concat();
        Self::of(empty, hash).write_spliced(path, &splices.collect())
    }

    /// Calls `visit` with each entry in order, and returns the extensions that follow them.
    pub fn each_raw_entry<'a>(
        &'a self,
        mut visit: impl FnMut(RawEntry<'a>),
    ) -> io::Result<&'a [u8]> {
        let mut parse = || {
            let body = self.bytes.get(..self.bytes.len().checked_sub(self.hash.length())?)?;
            let (count, mut rest) = body.strip_prefix(SIGNATURE)?.split_first_chunk()?;
            let start = ID + self.hash.length() + 2;
            for _ in 0..u32::from_be_bytes(*count) {
                let end = start + rest.get(start..)?.find_byte(0)?;
                let (bytes, after) = rest.split_at_checked((end + 1).next_multiple_of(8))?;
                visit(RawEntry { path: &bytes[start..end], bytes });
                rest = after;
            }
            Some(rest)
        };
        parse().ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn entry(&self, RawEntry { bytes, .. }: RawEntry<'_>) -> Option<Entry> {
        let mode = Mode::from_bits(u32::from_be_bytes(*bytes[MODE..].first_chunk()?))?;
        Some(Entry { mode, id: ObjectId::from_raw(&bytes[ID..][..self.hash.length()]) })
    }

    /// Makes the file at `path` this index with `splices` made, writing only the parts that differ.
    pub fn write_spliced(&self, path: &Path, splices: &Splices<'_>) -> Result<()> {
        let mut pieces = Vec::new();
        let mut count = 0u32;
        let mut kept = HEADER..HEADER;
        let mut pending = splices.iter().peekable();
        let extensions = self.each_raw_entry(|raw| {
            let mut replaced = false;
            while let Some((name, new)) = pending.next_if(|(name, _)| **name <= raw.path) {
                pieces.push(&self.bytes[kept.clone()]);
                pieces.extend(*new);
                count += u32::from(new.is_some());
                (kept.start, replaced) = (kept.end, *name == raw.path);
            }
            kept.end += raw.bytes.len();
            if replaced {
                kept.start = kept.end;
            } else {
                count += 1;
            }
        });
        let trees = self.cached_trees(extensions.at("read", path)?, splices).unwrap_or_default();
        let last: Vec<_> = pending.filter_map(|(_, new)| *new).collect();
        let count = (count + last.len() as u32).to_be_bytes();
        let pieces =
            [&[&SIGNATURE[..], &count], &pieces[..], &[&self.bytes[kept]], &last, &[&trees]]
                .concat();
        let checksum =
            if self.is_summed { self.hash.of(&pieces) } else { vec![0; self.hash.length()] };
        let mut file = Overwriter::open(path)?;
        for piece in pieces.into_iter().chain([&checksum[..]]) {
            file.write_all(piece).at("write", path)?;
        }
        file.finish(SystemTime::now())
    }

    /// Makes the file at `path` this index with an entry for each of the `folders`, whose paths end
    /// in a slash. That is a sparse index, which takes version 3.
    pub fn write_sparse(&self, path: &Path, folders: &BTreeMap<RepoPath, Entry>) -> Result<()> {
        const EXTENDED: u16 = 0x4000;
        const SKIP_WORKTREE: [u8; 2] = [0x40, 0];
        let mut entries = BTreeMap::new();
        self.each_raw_entry(|raw| _ = entries.insert(raw.path, raw.bytes.to_vec()))
            .at("read", path)?;
        for (folder, entry) in folders {
            let name = folder.as_bytes();
            let start = &encode(folder, entry, None)[..ID + self.hash.length()];
            let flags = (name.len().min(0xfff) as u16 | EXTENDED).to_be_bytes();
            let mut bytes = [start, &flags, &SKIP_WORKTREE, name].concat();
            bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
            entries.insert(name, bytes);
        }
        let header = [b"DIRC\0\0\0\x03", &(entries.len() as u32).to_be_bytes()[..]].concat();
        let body =
            [header, entries.into_values().collect::<Vec<_>>().concat(), b"sdir\0\0\0\0".to_vec()]
                .concat();
        crate::fs::replace_durably(path, &[&body[..], &self.hash.of(&[&body[..]])].concat())
    }

    /// The extension that spares `git status` and `git commit` a walk of every tree, with the
    /// folders that hold a splice marked as unknown. The others are mere aids, and are dropped.
    fn cached_trees(&self, mut extensions: &[u8], splices: &Splices<'_>) -> Option<Vec<u8>> {
        let mut rest = loop {
            let (name, after) = extensions.split_first_chunk::<4>()?;
            let (size, after) = after.split_first_chunk()?;
            let (data, after) = after.split_at_checked(u32::from_be_bytes(*size) as usize)?;
            if name == b"TREE" {
                break data;
            }
            extensions = after;
        };
        let changed: BTreeSet<_> = splices
            .keys()
            .flat_map(|path| RepoPath::new(path).ancestors().chain([RepoPath::default()]))
            .collect();
        // Folders come outermost first, each with the number of folders directly in it.
        let mut written = Vec::new();
        let mut open = Vec::<(RepoPath, usize)>::new();
        while !rest.is_empty() {
            let (name, after) = rest.split_once_str("\0")?;
            let (counts, after) = after.split_once_str("\n")?;
            let (files, folders) = counts.split_once_str(" ")?;
            let after =
                after.get(if files.starts_with(b"-") { 0 } else { self.hash.length() }..)?;
            while open.pop_if(|(_, left)| *left == 0).is_some() {}
            let path = open.last_mut().map_or_else(RepoPath::default, |(parent, left)| {
                *left -= 1;
                parent.join(name)
            });
            if changed.contains(&path) {
                written.extend([name, b"\0-1 ", folders, b"\n"].concat());
            } else {
                written.extend(&rest[..rest.len() - after.len()]);
            }
            open.push((path, folders.to_str().ok()?.parse().ok()?));
            rest = after;
        }
        Some([&b"TREE"[..], &u32::try_from(written.len()).ok()?.to_be_bytes(), &written].concat())
    }
}

fn extension_names(mut extensions: &[u8]) -> impl Iterator<Item = &[u8; 4]> {
    std::iter::from_fn(move || {
        let (name, rest) = extensions.split_first_chunk::<4>()?;
        let (size, rest) = rest.split_first_chunk()?;
        extensions = rest.get(u32::from_be_bytes(*size) as usize..).unwrap_or_default();
        Some(name)
    })
}

/// Without the state of its `file`, git has to read the file to know that it is unchanged.
pub(super) fn encode(path: &RepoPath, entry: &Entry, file: Option<&Metadata>) -> Vec<u8> {
    let numbers = file.map(|it| {
        let times = [it.ctime(), it.ctime_nsec(), it.mtime(), it.mtime_nsec()].map(|it| it as u32);
        [&times[..], &[it.dev() as u32, it.ino() as u32, 0, it.uid(), it.gid(), it.size() as u32]]
            .concat()
    });
    let mut state: Vec<_> = numbers.into_iter().flatten().flat_map(u32::to_be_bytes).collect();
    let path = path.as_bytes();
    state.resize(ID, 0);
    state[MODE..][..4].copy_from_slice(&entry.mode.bits().to_be_bytes());
    let flags = (path.len().min(0xfff) as u16).to_be_bytes();
    let mut bytes = [&state[..], &entry.id.to_raw(), &flags, path].concat();
    bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
    bytes
}

/// By git's defaults, which also keep a link from standing in for `.gitmodules`.
fn is_valid(path: &RepoPath, mode: Mode) -> bool {
    let options = component::Options {
        protect_windows: false,
        protect_hfs: cfg!(target_os = "macos"),
        protect_ntfs: true,
    };
    let link = (mode == Mode::Symlink).then_some(component::Mode::Symlink);
    path.is_safe() && path.components().all(|name| component(name.as_bstr(), link, options).is_ok())
}
