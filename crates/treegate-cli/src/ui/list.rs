//! The rows of the list of runs, and which is selected.
//!
//! The selection is a run and not a row. Runs move as they start and end, and a key must never
//! reach another run than the one that the user was looking at.

use std::collections::HashSet;
use std::sync::Arc;

use treegate::RunId;

use super::overview::{Entry, Item, Overview, Section};
use super::pane::Motion;

/// A larger pipeline starts folded.
const MAX_UNFOLDED: usize = 8;

pub enum ListRow {
    Heading(Section),
    Run { entry: Arc<Entry>, role: Role },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Alone,
    /// A folded pipeline shows only its runs that are alive or in the inbox.
    Pipeline {
        is_folded: bool,
    },
    Member,
}

#[derive(Default)]
pub struct List {
    pub rows: Vec<ListRow>,
    pub selected: Option<RunId>,
    /// Each of its words has to be found in a run.
    pub filter: String,
    /// The first row in sight, and how many there are.
    pub top: usize,
    pub height: usize,
    /// The pipelines that the user has folded or unfolded.
    toggled: HashSet<RunId>,
}

impl ListRow {
    pub fn id(&self) -> Option<&RunId> {
        match self {
            Self::Heading(_) => None,
            Self::Run { entry, .. } => Some(entry.id()),
        }
    }
}

impl List {
    /// Makes the rows again. The selected run stays, even if it no longer matches the filter.
    pub fn arrange(&mut self, overview: &Overview) {
        let filter = self.filter.to_lowercase();
        let is_selected = |entry: &Entry| self.selected.as_ref() == Some(entry.id());
        let matches = |entry: &Entry| filter.split_whitespace().all(|it| entry.words.contains(it));
        let mut rows = Vec::new();
        let mut last_section = None;
        for Item { head, members, section } in &overview.items {
            let starts_folded = members.len() > MAX_UNFOLDED || *section == Section::History;
            let is_folded = starts_folded != self.toggled.contains(head.id());
            let is_shown = |member: &&Arc<Entry>| match filter.trim().is_empty() || matches(head) {
                _ if is_selected(member) => true,
                true => !is_folded || member.section != Section::History,
                false => matches(member),
            };
            let members: Vec<_> = members.iter().filter(is_shown).collect();
            if members.is_empty() && !matches(head) && !is_selected(head) {
                continue;
            }
            if last_section.replace(*section) != Some(*section) {
                rows.push(ListRow::Heading(*section));
            }
            let role =
                if head.report.is_group() { Role::Pipeline { is_folded } } else { Role::Alone };
            rows.push(ListRow::Run { entry: head.clone(), role });
            rows.extend(
                members
                    .into_iter()
                    .map(|it| ListRow::Run { entry: it.clone(), role: Role::Member }),
            );
        }
        self.rows = rows;
        if self.position().is_none() {
            self.selected = self.rows.iter().find_map(ListRow::id).cloned();
        }
    }

    pub fn set_filter(&mut self, filter: String, overview: &Overview) {
        // Taking the filter away leaves the run that was found selected.
        self.selected.take_if(|_| !filter.trim().is_empty());
        self.filter = filter;
        self.arrange(overview);
    }

    pub fn fold(&mut self, pipeline: &RunId, overview: &Overview) {
        if !self.toggled.remove(pipeline) {
            self.toggled.insert(pipeline.clone());
        }
        self.arrange(overview);
    }

    pub fn position(&self) -> Option<usize> {
        let selected = self.selected.as_ref()?;
        self.rows.iter().position(|row| row.id() == Some(selected))
    }

    pub fn go(&mut self, motion: Motion) {
        let runs: Vec<_> = self.rows.iter().filter_map(ListRow::id).collect();
        let index = runs.iter().position(|it| self.selected.as_ref() == Some(it)).unwrap_or(0);
        self.selected = runs.get(motion.in_list(index, runs.len(), self.height)).copied().cloned();
    }
}

/// The first row to show so that the one at `index` is in sight, with a row above it and a row below.
pub fn top_for(top: usize, index: usize, length: usize, height: usize) -> usize {
    let margin = usize::from(height > 2);
    let top =
        top.min(index.saturating_sub(margin)).max((index + 1 + margin).saturating_sub(height));
    top.min(length.saturating_sub(height))
}
