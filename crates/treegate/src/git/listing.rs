//! One tree object, kept as git stores it, so that a large folder costs little to search, compare
//! and edit.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bstr::ByteSlice;

use super::loose::Drafts;
use super::output::unexpected;
use super::{Entry, Mode, Repo};
use crate::error::Result;
use crate::ids::{ObjectId, TreeId};

/// The cache is emptied when it holds this many bytes of trees.
const CACHE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Listing {
    bytes: Vec<u8>,
    /// In order of name, which is not git's order.
    rows: Vec<Row>,
}

struct Row {
    mode: Mode,
    /// Where the row is. The id is all that follows the name and its NUL.
    whole: Range<usize>,
    name: Range<usize>,
}

/// The trees that were read or written last, and their size. A step asks for the same few again and again.
#[derive(Default)]
pub(super) struct Cache(Mutex<(HashMap<TreeId, Arc<Listing>>, usize)>);

/// Each name's new entry; `None` removes it.
pub(super) type Edits<'a> = BTreeMap<&'a [u8], Option<Entry>>;

impl Listing {
    pub fn get(&self, name: &[u8]) -> Option<Entry> {
        let index = self.rows.binary_search_by(|row| self.name(row).cmp(name)).ok()?;
        Some(self.entry(&self.rows[index]))
    }

    /// Each name whose entries differ, in order, with this side's and then the other's.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<(&'a [u8], [Option<Entry>; 2])> {
        let mut ours = self.rows.iter().peekable();
        let mut theirs = other.rows.iter().peekable();
        let mut found = Vec::new();
        loop {
            let heads =
                [ours.peek().map(|it| self.name(it)), theirs.peek().map(|it| other.name(it))];
            let Some(name) = heads.into_iter().flatten().min() else { return found };
            let old = ours.next_if(|_| heads[0] == Some(name));
            let new = theirs.next_if(|_| heads[1] == Some(name));
            if old.map(|it| (it.mode, self.id(it))) != new.map(|it| (it.mode, other.id(it))) {
                found.push((name, [old.map(|it| self.entry(it)), new.map(|it| other.entry(it))]));
            }
        }
    }

    /// `None` if it is malformed, or has a name twice.
    fn parse(bytes: Vec<u8>, id_length: usize) -> Option<Self> {
        let mut rows = Vec::new();
        let mut start = 0;
        while start < bytes.len() {
            let space = start + bytes[start..].iter().position(|byte| *byte == b' ')?;
            let nul = space + bytes[space..].find_byte(0)?;
            let end = Some(nul + 1 + id_length).filter(|end| *end <= bytes.len())?;
            let mode = Mode::parse(&bytes[start..space])?;
            rows.push(Row { mode, whole: start..end, name: space + 1..nul });
            start = end;
        }
        let name = |row: &Row| &bytes[row.name.clone()];
        rows.sort_by(|a, b| name(a).cmp(name(b)));
        let unique = rows.windows(2).all(|pair| name(&pair[0]) != name(&pair[1]));
        unique.then_some(Self { bytes, rows })
    }

    /// The tree object after `edits`.
    fn edited(&self, edits: &Edits<'_>) -> Vec<u8> {
        let encode = |(name, entry): (&&[u8], &Option<Entry>)| {
            let Entry { mode, id } = entry.as_ref()?;
            Some([mode.octal().as_bytes(), b" ", name, b"\0", &id.to_raw()].concat())
        };
        let encoded: Vec<_> = edits.iter().filter_map(encode).collect();
        let set = edits.iter().filter_map(|(name, entry)| Some((*name, entry.as_ref()?.mode)));
        let set = set.zip(&encoded).map(|((name, mode), bytes)| (name, mode, &bytes[..]));
        let kept = self.rows.iter().filter(|row| !edits.contains_key(self.name(row)));
        let kept = kept.map(|row| (self.name(row), row.mode, &self.bytes[row.whole.clone()]));
        let mut rows: Vec<_> = kept.chain(set).collect();
        // Git sorts a folder as if its name ended in a slash.
        rows.sort_by(|a, b| {
            let shared = a.0.len().min(b.0.len());
            let next = |(name, mode, _): &(&[u8], Mode, _)| {
                name.get(shared).copied().or((*mode == Mode::Tree).then_some(b'/'))
            };
            a.0[..shared].cmp(&b.0[..shared]).then_with(|| next(a).cmp(&next(b)))
        });
        rows.iter().map(|row| row.2).collect::<Vec<_>>().concat()
    }

    fn name(&self, row: &Row) -> &[u8] {
        &self.bytes[row.name.clone()]
    }

    fn id(&self, row: &Row) -> &[u8] {
        &self.bytes[row.name.end + 1..row.whole.end]
    }

    fn entry(&self, row: &Row) -> Entry {
        Entry { mode: row.mode, id: ObjectId::from_raw(self.id(row)) }
    }
}

impl Repo {
    /// An absent tree is an empty one.
    pub(super) fn listing(&self, tree: Option<&TreeId>) -> Result<Arc<Listing>> {
        let Some(tree) = tree else { return Ok(Arc::default()) };
        let cached =
            self.trees.0.lock().unwrap_or_else(PoisonError::into_inner).0.get(tree).cloned();
        cached.map_or_else(|| self.remember(tree, self.contents(&tree.0)?), Ok)
    }

    /// `tree` after `edits`. `None` if that is empty, since git stores no empty folders.
    pub(super) fn edit_listing(
        &self,
        tree: Option<&TreeId>,
        edits: &Edits<'_>,
        drafts: &mut Drafts<'_>,
    ) -> Result<Option<TreeId>> {
        let listing = self.listing(tree)?;
        if edits.iter().all(|(name, entry)| listing.get(name) == *entry) {
            return Ok(tree.cloned());
        }
        let bytes = listing.edited(edits);
        if bytes.is_empty() {
            return Ok(None);
        }
        let tree = TreeId(drafts.add("tree", &bytes)?);
        self.remember(&tree, bytes).map(|_| Some(tree))
    }

    fn remember(&self, tree: &TreeId, bytes: Vec<u8>) -> Result<Arc<Listing>> {
        let malformed = || unexpected("cat-file", format!("malformed tree {tree}").as_bytes());
        let listing = Arc::new(Listing::parse(bytes, self.hash.length()).ok_or_else(malformed)?);
        let mut cache = self.trees.0.lock().unwrap_or_else(PoisonError::into_inner);
        if cache.1 > CACHE_BYTES {
            *cache = Default::default();
        }
        cache.1 += listing.bytes.len();
        cache.0.insert(tree.clone(), listing.clone());
        Ok(listing)
    }
}
