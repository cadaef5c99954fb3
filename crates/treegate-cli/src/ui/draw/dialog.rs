//! The boxes that cover the middle of the screen.

use ratatui::layout::{Constraint, Rect};
use ratatui::text::Span;
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};

use super::{Canvas, split_left};
use crate::ui::app::App;
use crate::ui::dialog::Dialog;
use crate::ui::keys::GROUPS;
use crate::ui::style::{BOLD, CYAN, KEY, Row, fit, rendered, wrap_all};

const WIDTH: u16 = 78;
/// A border and a space on each side.
const FRAME: u16 = 4;

pub fn draw(canvas: &mut Canvas, area: Rect, app: &App) {
    match &app.dialog {
        None | Some(Dialog::Filter(_) | Dialog::Form(_)) => {}
        Some(Dialog::Help) => {
            let height =
                GROUPS.iter().map(|(_, bindings)| bindings.len() + 1).max().unwrap_or_default();
            let inside = boxed(canvas, area, "Keys", height as u16);
            for (place, (title, bindings)) in
                split_left(inside, inside.width / 2).into_iter().zip(GROUPS)
            {
                let width =
                    bindings.iter().map(|it| Span::raw(it.name).width()).max().unwrap_or_default();
                let rows = bindings.iter().map(|it| {
                    Row::from(vec![
                        Span::styled(format!("{:width$} ", it.name), KEY),
                        it.help.into(),
                    ])
                });
                canvas.rows(place, [Row::styled(title, BOLD)].into_iter().chain(rows));
            }
        }
        Some(Dialog::Question { title, text, .. }) => {
            let mut rows = wrap_all(&rendered(text), area.width.min(WIDTH) - FRAME);
            rows.extend([
                "".into(),
                Row::from(vec![
                    "Press ".into(),
                    Span::styled("y", KEY),
                    " to go on, or any other key to leave it.".into(),
                ]),
            ]);
            let inside = boxed(canvas, area, title, rows.len() as u16);
            canvas.rows(inside, rows);
        }
    }
}

/// Draws a box in the middle of `area`, and returns its inside.
fn boxed(canvas: &mut Canvas, area: Rect, title: &str, height: u16) -> Rect {
    let area = area.centered(Constraint::Max(WIDTH), Constraint::Max(height + 2));
    // A wide character just outside would reach over the border.
    Clear.render(
        area.outer(ratatui::layout::Margin::new(1, 0)).intersection(canvas.buffer.area),
        canvas.buffer,
    );
    framed(canvas, area, title)
}

/// Draws a border around `area`, and returns its inside.
pub fn framed(canvas: &mut Canvas, area: Rect, title: &str) -> Rect {
    let title = Row::styled(format!(" {title} "), BOLD);
    let title = fit(title.clone(), title.width().min(usize::from(area.width - 2)));
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(CYAN)
        .padding(Padding::horizontal(1))
        .title(title);
    let inside = block.inner(area);
    block.render(area, canvas.buffer);
    inside
}
