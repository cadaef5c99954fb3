//! Drawing. Each part notes where it is, so that the mouse can find it.

mod bars;
mod compare;
mod detail;
mod dialog;
mod diff;
mod form;
mod queue;
mod runs;
mod worktrees;

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::widgets::{Clear, Widget};

use super::app::{App, Spot};
use super::keys::Page;
use super::style::{DIM, Row, wrap_all};

const SMALLEST: (u16, u16) = (50, 14);
/// From this width on, the detail is beside the list and not beneath it.
const WIDE: u16 = 160;
const WIDE_LIST: u16 = 80;

pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    spots: Vec<(Rect, Spot)>,
}

impl Canvas<'_> {
    fn rows(&mut self, area: Rect, rows: impl IntoIterator<Item = Row>) {
        for (place, row) in area.rows().zip(rows) {
            Clear.render(place, self.buffer);
            row.render(place, self.buffer);
        }
    }

    /// Wrapped, with a margin at the left.
    fn text(&mut self, area: Rect, lines: &[Row]) {
        let area = indented(area);
        self.rows(area, wrap_all(lines, area.width));
    }

    fn spot(&mut self, area: Rect, spot: Spot) {
        self.spots.push((area, spot));
    }

    /// Draws `row` at the left of `area`, and returns the rest of that.
    fn piece(&mut self, area: Rect, row: Row, spot: Option<Spot>) -> Rect {
        let [own, rest] = split_left(area, row.width() as u16);
        self.rows(own, [row]);
        self.spots.extend(spot.map(|it| (own, it)));
        rest
    }

    /// Draws `row` at the right of `area`, if it fits.
    fn right(&mut self, area: Rect, row: Row) {
        if let Some(before) = area.width.checked_sub(row.width() as u16) {
            self.rows(split_left(area, before)[1], [row]);
        }
    }

    fn rule(&mut self, area: Rect) {
        self.rows(area, [Row::styled("─".repeat(area.width.into()), DIM)]);
    }

    /// Draws a line down the left of `area`, and returns the rest of that.
    fn divide(&mut self, area: Rect) -> Rect {
        let [line, rest] = split_left(area, 1);
        self.rows(line, std::iter::repeat(Row::styled("│", DIM)));
        rest
    }
}

fn split_top(area: Rect, height: u16) -> [Rect; 2] {
    Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area)
}

fn split_left(area: Rect, width: u16) -> [Rect; 2] {
    Layout::horizontal([Constraint::Length(width), Constraint::Fill(1)]).areas(area)
}

fn indented(area: Rect) -> Rect {
    split_left(area, 1)[1]
}

pub fn frame(frame: &mut Frame, app: &mut App) {
    let area = frame.area();
    let mut canvas = Canvas { buffer: frame.buffer_mut(), spots: Vec::new() };
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        canvas.text(area, &["This window is too small. Make it 80 by 24, or press q.".into()]);
    } else {
        let notices = bars::notices(app, area.width, area.height / 3);
        let room = area.height - 2 - notices.len() as u16;
        let typing = app.form().map_or(0, |it| form::height(it, room));
        let heights = [1, room - typing, typing, notices.len() as u16, 1];
        let [head, body, typed, said, foot] = Layout::vertical(heights).areas(area);
        bars::head(&mut canvas, head, app);
        if !body.is_empty() {
            main_part(&mut canvas, body, app);
        }
        if let Some(form) = app.form_mut() {
            form::draw(&mut canvas, typed, form);
        }
        canvas.rows(said, notices);
        canvas.spot(said, Spot::Action(super::keys::Action::Back));
        bars::foot(&mut canvas, foot, app);
        dialog::draw(&mut canvas, area, app);
    }
    app.spots = canvas.spots;
}

fn main_part(canvas: &mut Canvas, area: Rect, app: &mut App) {
    if let Some(comparison) = &mut app.comparison {
        return compare::draw(canvas, area, comparison);
    } else if app.is_open {
        return detail::draw(canvas, area, app);
    }
    let (draw, rows): (fn(&mut Canvas, Rect, &mut App), _) = match app.page {
        Page::Runs => (runs::draw, app.list.rows.len()),
        Page::Queue => (queue::draw, queue::height(app)),
        Page::Worktrees => (worktrees::draw, 0),
    };
    let [list, rest] = match app.current() {
        None => [area, Rect::ZERO],
        Some(_) if area.width >= WIDE => {
            let [list, rest] = split_left(area, WIDE_LIST);
            [list, canvas.divide(rest)]
        }
        Some(_) => split_top(area, rows.min((usize::from(area.height) * 2 / 5).max(4)) as u16 + 1),
    };
    canvas.spot(list, Spot::List);
    app.list.height = usize::from(list.height.saturating_sub(1));
    draw(canvas, list, app);
    if !rest.is_empty() {
        detail::draw(canvas, rest, app);
    }
}
