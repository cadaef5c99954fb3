//! The boxes that take the keys until they are answered.

use crossterm::event::KeyEvent;
use ratatui_textarea::{CursorMove, TextArea};

use super::drafts::DraftFile;
use super::form::Form;
use super::keys::is_control;
use super::order::Order;
use super::style::PLAIN;

pub enum Dialog {
    Help,
    /// Only `y` does the deed.
    Question {
        deed: Deed,
        title: String,
        text: String,
    },
    Form(Box<Form>),
    Filter(Box<TextArea<'static>>),
}

pub enum Deed {
    Send(Order),
    Delete(DraftFile),
}

pub fn editor(text: &str) -> Box<TextArea<'static>> {
    let mut editor = TextArea::from(text.split('\n'));
    editor.set_cursor_line_style(PLAIN);
    editor.move_cursor(CursorMove::Bottom);
    editor.move_cursor(CursorMove::End);
    Box::new(editor)
}

pub fn type_in(editor: &mut TextArea<'static>, key: KeyEvent) {
    if is_control(key, 'j') {
        editor.insert_newline();
    } else if is_control(key, 'u') {
        // This is what the key does in a shell.
        editor.delete_line_by_head();
    } else {
        editor.input(key);
    }
}
