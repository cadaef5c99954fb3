//! The boxes that take the keys until they are answered.

use ratatui_textarea::{CursorMove, TextArea, WrapMode};

use super::order::Order;
use super::style::PLAIN;

pub enum Dialog {
    Help,
    /// Only `y` sends the order.
    Question {
        order: Order,
        title: String,
        text: String,
    },
    Form(Form),
    Filter(Box<TextArea<'static>>),
}

/// The text that an order needs.
pub struct Form {
    pub order: Order,
    pub title: String,
    pub editor: Box<TextArea<'static>>,
}

impl Form {
    pub fn new(order: Order, title: String, hint: &str, text: &str) -> Self {
        let mut editor = editor(text);
        editor.set_wrap_mode(WrapMode::WordOrGlyph);
        editor.set_placeholder_text(hint);
        editor.set_placeholder_style(PLAIN.dim());
        Self { order, title, editor }
    }

    pub fn text(&self) -> String {
        self.editor.lines().join("\n")
    }
}

pub fn editor(text: &str) -> Box<TextArea<'static>> {
    let mut editor = TextArea::from(text.split('\n'));
    editor.set_cursor_line_style(PLAIN);
    editor.move_cursor(CursorMove::Bottom);
    editor.move_cursor(CursorMove::End);
    Box::new(editor)
}
