//! Finding the conversation that the user has had in an agent's terminal interface, among those that it has saved.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use regex::bytes::Regex;
use serde_json::Value;

use super::{Agent, Means};
use crate::config::{Format, line_pattern};
use crate::fs::Dir;
use crate::request::ConversationId;

/// So much is read of either end of a file.
const END_BYTES: u64 = 64 << 10;
/// So much is read of a log at a time.
const MAX_LOG_BYTES: u64 = 16 << 20;

pub(crate) struct SavedConversations {
    pattern: String,
    /// The files that were there before the interface opened, with their lengths. Of a log, so much has been read.
    older: BTreeMap<PathBuf, u64>,
    /// If the files are logs: the line that tells of a new conversation.
    id_pattern: Option<Regex>,
    /// The id that the agent was given.
    given: ConversationId,
    /// For an agent that shares the folder with the user's other sessions: the root of its slot.
    slot: Option<String>,
    format: Format,
}

/// A conversation as its file has it.
pub(crate) struct Saved {
    pub id: ConversationId,
    /// What all of it has cost.
    pub cost: Option<f64>,
    /// What the others have cost that the user has had since the interface opened.
    pub cost_of_others: Option<f64>,
    is_empty: bool,
}

impl Agent {
    /// It is `None` if its definition does not say where they are. `folder` is the run's own.
    pub fn saved_conversations(
        &self,
        given: &ConversationId,
        (folder, means): (&Path, Option<Means>),
        slot: &Path,
    ) -> Option<SavedConversations> {
        let interface = self.definition.interface.as_ref()?;
        let files = interface.conversations.as_ref()?;
        let state = self.state_in_use(folder, means)?;
        let mut saved = SavedConversations {
            pattern: format!("{}/{files}", glob::Pattern::escape(state.to_str()?)),
            older: BTreeMap::new(),
            id_pattern: interface.id_pattern.as_deref().and_then(line_pattern),
            given: given.clone(),
            slot: means.is_none().then(|| slot.to_string_lossy().into_owned()),
            format: self.format(),
        };
        saved.older =
            saved.files().map(|it| (it.clone(), it.metadata().map_or(0, |it| it.len()))).collect();
        Some(saved)
    }
}

impl SavedConversations {
    /// Of the given conversation and the new ones, that which was written last. The user may have begun another.
    /// Of logs, only what is new since the last call counts.
    pub fn latest(&mut self) -> Option<Saved> {
        if let Some(pattern) = self.id_pattern.clone() {
            let found: Vec<_> = self.files().filter_map(|it| self.read_log(it, &pattern)).collect();
            return found.into_iter().next_back().map(|id| Saved {
                id,
                cost: None,
                cost_of_others: None,
                is_empty: false,
            });
        }
        let short: String = self.given.to_string().chars().take(8).collect();
        let may_be_meant =
            |it: &PathBuf| !self.older.contains_key(it) || it.to_string_lossy().contains(&short);
        let mut files: Vec<_> = self.files().filter(may_be_meant).collect();
        files.sort_by_cached_key(|it| it.symlink_metadata().and_then(|it| it.modified()).ok());
        let mut all: Vec<_> = files.iter().filter_map(|it| self.read(it)).collect();
        let latest = all.remove(all.iter().rposition(|it| !it.is_empty)?);
        Some(Saved {
            cost_of_others: all.iter().filter_map(|it| it.cost).reduce(|a, b| a + b),
            ..latest
        })
    }

    fn read(&self, path: &Path) -> Option<Saved> {
        let name = path.file_name()?;
        let mut file = open(path)?;
        let beginning = read_on(&mut file)?;
        let id = id_in(name.to_str()?).or_else(|| id_in(beginning.lines().next()?))?;
        let is_meant =
            id == self.given || self.is_about_slot(&beginning) && !self.older.contains_key(path);
        let is_claude = self.format == Format::Claude;
        let cost = is_claude.then(|| claudes_cost(&mut file)).flatten();
        // Claude Code saves a conversation as soon as `/clear` has begun it.
        let is_whole = (beginning.len() as u64) < END_BYTES;
        let is_empty = is_claude && is_whole && !beginning.contains(r#""type":"assistant""#);
        is_meant.then_some(Saved { id, cost, cost_of_others: None, is_empty })
    }

    fn read_log(&mut self, path: PathBuf, pattern: &Regex) -> Option<ConversationId> {
        let mut file = open(&path)?;
        let start = self.older.get(&path).copied().unwrap_or_default();
        file.seek(SeekFrom::Start(start)).ok()?;
        let mut new = Vec::new();
        file.take(MAX_LOG_BYTES).read_to_end(&mut new).ok()?;
        new.truncate(new.rfind_byte(b'\n')? + 1);
        self.older.insert(path, start + new.len() as u64);
        let lines = new.lines().filter(|it| self.is_about_slot(&it.to_str_lossy()));
        let id =
            |line| ConversationId::parse(pattern.captures(line)?.get(1)?.as_bytes().to_str().ok()?);
        lines.filter_map(id).next_back()
    }

    fn is_about_slot(&self, text: &str) -> bool {
        self.slot
            .as_ref()
            .is_none_or(|it| ['"', '/', ' '].iter().any(|end| text.contains(&format!("{it}{end}"))))
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        glob::glob(&self.pattern).into_iter().flatten().flatten()
    }
}

/// The agent may have put a link or a pipe in the file's place.
fn open(path: &Path) -> Option<File> {
    Dir::open(path.parent()?).ok()?.open_file(path.file_name()?.as_bytes()).ok()
}

fn read_on(file: &mut File) -> Option<String> {
    let mut bytes = Vec::new();
    file.take(END_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The first UUID in `text`.
fn id_in(text: &str) -> Option<ConversationId> {
    let mut pieces = (0..text.len()).filter_map(|start| text.get(start..start + 36));
    ConversationId::parse(pieces.find(|it| uuid::Uuid::try_parse(it).is_ok())?)
}

fn claudes_cost(file: &mut File) -> Option<f64> {
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(END_BYTES))).ok()?;
    let end = read_on(file)?;
    let mut entries = end.lines().rev().filter_map(|it| serde_json::from_str::<Value>(it).ok());
    entries.find(|it| it["type"] == "cost-state")?["totalCostUSD"].as_f64()
}
