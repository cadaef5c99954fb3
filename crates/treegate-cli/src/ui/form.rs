//! The box in which a draft is typed.

use crossterm::event::{KeyCode, KeyEvent};
use ratatui_textarea::{TextArea, WrapMode};

use super::chooser::{Chooser, Field};
use super::comments::Comment;
use super::dialog::{editor, type_in};
use super::drafts::{Draft, DraftFile, Subject};
use super::style::PLAIN;
use super::task::Task;

pub struct Form {
    pub subject: Subject,
    pub title: String,
    pub editor: Box<TextArea<'static>>,
    pub extra: Extra,
    /// Where it was last saved.
    pub file: Option<DraftFile>,
    begun: u64,
}

/// What the box has under its text.
pub enum Extra {
    Nothing,
    Chooser(Chooser),
    /// The run's comments, and whether they go with the text.
    Comments {
        all: Vec<Comment>,
        are_sent: bool,
    },
}

impl Form {
    pub fn new(draft: Draft, file: Option<DraftFile>, title: String, hint: &str) -> Box<Self> {
        let mut editor = editor(&draft.text);
        editor.set_wrap_mode(WrapMode::WordOrGlyph);
        editor.set_placeholder_text(hint);
        editor.set_placeholder_style(PLAIN.dim());
        let Draft { subject, begun, .. } = draft;
        Box::new(Self { subject, title, editor, extra: Extra::Nothing, file, begun })
    }

    pub fn text(&self) -> String {
        self.editor.lines().join("\n")
    }

    pub fn draft(&self) -> Draft {
        Draft { subject: self.subject.clone(), text: self.text(), begun: self.begun }
    }

    pub fn is_comment(&self) -> bool {
        matches!(self.subject, Subject::Comment { .. })
    }

    /// Those that go with the text.
    pub fn comments(&self) -> &[Comment] {
        match &self.extra {
            Extra::Comments { all, are_sent: true } => all,
            _ => &[],
        }
    }

    pub fn focus(&self) -> Field {
        match &self.extra {
            Extra::Chooser(chooser) => chooser.focus,
            _ => Field::Prompt,
        }
    }

    pub fn chooser(&mut self) -> Option<(&mut Chooser, &mut Task)> {
        match (&mut self.extra, &mut self.subject) {
            (Extra::Chooser(chooser), Subject::New(task)) => Some((chooser, task)),
            _ => None,
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        if self.chooser().is_some_and(|(chooser, task)| chooser.press(key, task)) {
            return;
        }
        match (&mut self.extra, key.code) {
            (Extra::Comments { are_sent, .. }, KeyCode::Tab) => *are_sent = !*are_sent,
            _ => type_in(&mut self.editor, key),
        }
    }

    pub fn paste(&mut self, text: &str) {
        match self.chooser().filter(|(chooser, _)| chooser.focus != Field::Prompt) {
            Some((chooser, task)) => chooser.edit(task, |line| _ = line.insert_str(text)),
            None => _ = self.editor.insert_str(text),
        }
    }
}
