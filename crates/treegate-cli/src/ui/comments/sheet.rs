//! What lies over the patch in sight: the cursor, the marked lines, and the comments under their lines.

use std::collections::HashMap;
use std::ops::Range;

use treegate::FileChange;

use super::{Comment, Excerpt};
use crate::ui::content::Patch;
use crate::ui::pane::Motion;

/// Where the cursor can be.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stop {
    /// A line of the patch.
    pub line: usize,
    /// Which of the notes under that line, if it is not the line itself.
    pub note: Option<usize>,
}

/// A comment in its place.
pub struct Note {
    pub comment: Comment,
    /// It is `None` if the diff no longer has them. The note is then at the top, with its quote.
    pub lines: Option<Range<usize>>,
}

#[derive(Default)]
pub struct Sheet {
    pub cursor: Stop,
    /// The end of the marked lines at which the cursor is not.
    mark: Option<usize>,
    notes: Vec<Note>,
    /// The lines of each comment in this patch, by when it was begun.
    found: HashMap<u64, Option<Range<usize>>>,
    /// Whether the text is to follow the cursor when it is next drawn.
    pub has_moved: bool,
    /// Whether the cursor is to go to the first comment, once the patch has been read.
    pub seeks_comment: bool,
    /// How many rows were last in sight.
    pub height: usize,
}

impl Stop {
    pub fn at(line: usize) -> Self {
        Self { line, note: None }
    }
}

impl Note {
    fn under(&self) -> usize {
        self.lines.as_ref().map_or(0, |it| it.end - 1)
    }
}

impl Sheet {
    /// The cursor stays with its code, or starts at the first change.
    pub fn turn_to(&mut self, file: &FileChange, earlier: Option<&Patch>, patch: &Patch) {
        let line = self.cursor.line;
        self.found.clear();
        self.cursor.line = match earlier {
            None => patch.first_change(),
            Some(earlier) => Excerpt::cut(file, earlier, line..line + 1)
                .and_then(|it| it.find_in(patch))
                .map_or(line, |it| it.start),
        };
        self.has_moved |= earlier.is_some() && self.cursor.line != line;
    }

    /// Places the comments on this file, and shows those whose files have `left` the diff.
    pub fn lay(&mut self, patch: &Patch, own: Vec<Comment>, left: Vec<Comment>) {
        self.notes = left.into_iter().map(|comment| Note { comment, lines: None }).collect();
        for comment in own {
            let found = self.found.entry(comment.draft.begun);
            let lines = found.or_insert_with(|| comment.excerpt.find_in(patch)).clone();
            self.notes.push(Note { comment, lines });
        }
        self.cursor.line = self.cursor.line.min(patch.length().saturating_sub(1));
        self.cursor = self.cursor.min(self.last_stop(self.cursor.line));
        if std::mem::take(&mut self.seeks_comment) {
            self.cursor = Stop::default();
            self.go_to_next_note();
        }
    }

    pub fn notes_under(&self, line: usize) -> impl Iterator<Item = &Note> {
        self.notes.iter().filter(move |it| it.under() == line)
    }

    /// The one that the cursor is on or just above. While lines are marked there is none, since they are for a new one.
    pub fn chosen_note(&self) -> Option<&Note> {
        let mut notes = self.notes_under(self.cursor.line);
        match self.cursor.note {
            _ if self.is_marking() => None,
            Some(index) => notes.nth(index),
            None => notes.find(|it| it.lines.is_some()),
        }
    }

    pub fn is_marking(&self) -> bool {
        self.mark.is_some()
    }

    /// The marked lines, or else the cursor's.
    pub fn lines(&self) -> Range<usize> {
        let line = self.cursor.line;
        let mark = self.mark.unwrap_or(line);
        mark.min(line)..mark.max(line) + 1
    }

    pub fn mark(&mut self, lines: Range<usize>) {
        self.mark = Some(lines.start);
        self.go_to(Stop::at(lines.end - 1));
    }

    pub fn unmark(&mut self) {
        self.mark = None;
        self.has_moved = true;
    }

    pub fn go_to(&mut self, stop: Stop) {
        self.cursor = if self.is_marking() { Stop::at(stop.line) } else { stop };
        self.has_moved = true;
    }

    /// In a patch of `length` lines.
    pub fn go(&mut self, motion: Motion, length: usize) {
        let Stop { line, note } = self.cursor;
        let next_line = motion.in_list(line, length, self.height.saturating_sub(1));
        let stop = match (motion, note) {
            _ if self.is_marking() => Stop::at(next_line),
            (Motion::Rows(1), _) if self.cursor < self.last_stop(line) => {
                Stop { line, note: Some(note.map_or(0, |it| it + 1)) }
            }
            (Motion::Rows(-1), Some(index)) => Stop { line, note: index.checked_sub(1) },
            (Motion::Rows(_), _) if next_line == line => self.cursor,
            (Motion::Rows(-1) | Motion::End, _) => self.last_stop(next_line),
            _ => Stop::at(next_line),
        };
        self.go_to(stop);
    }

    /// Returns whether there is one below the cursor.
    pub fn go_to_next_note(&mut self) -> bool {
        let stops = self.notes.iter().map(Note::under).flat_map(|line| {
            (0..self.notes_under(line).count()).map(move |it| Stop { line, note: Some(it) })
        });
        let Some(next) = stops.filter(|it| *it > self.cursor).min() else { return false };
        self.go_to(next);
        true
    }

    fn last_stop(&self, line: usize) -> Stop {
        Stop { line, note: self.notes_under(line).count().checked_sub(1) }
    }
}
