//! A patch with its cursor, its marked lines and its comments.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::{Canvas, split_left};
use crate::render::{clean, exact, line};
use crate::ui::app::Spot;
use crate::ui::comments::{Note, Sheet, Stop};
use crate::ui::content::Patch;
use crate::ui::pane::{Content, Pane, Position};
use crate::ui::style::{BOLD, CHOSEN, DIM, KEY, Row, YELLOW, wrap};

/// So many lines are shown of code that has left the diff.
const MAX_QUOTED: usize = 5;

/// What the user is doing in the diff.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The list has the keys, so there is no cursor.
    Glancing,
    Reading,
    Commenting,
}

/// Each line has the rows of its notes after its own.
struct Annotated<'a> {
    patch: &'a mut Patch,
    sheet: &'a Sheet,
}

/// Returns how much of the patch has been seen, as a pane does.
pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    patch: &mut Patch,
    sheet: &mut Sheet,
    pane: &mut Pane,
    mode: Mode,
) -> Option<usize> {
    let [gutter, text] = split_left(area, 1);
    let width = usize::from(text.width);
    let is_scrolled = pane.is_about_to_scroll();
    let is_resized =
        mode == Mode::Reading && !is_scrolled && sheet.height != usize::from(text.height);
    let must_follow =
        std::mem::take(&mut sheet.has_moved) || is_resized || mode == Mode::Commenting;
    sheet.height = text.height.into();
    let mut content = Annotated { patch, sheet };
    if must_follow && sheet.cursor.line < content.range().end {
        if mode == Mode::Commenting && sheet.is_marking() {
            let lines = sheet.lines();
            let last = content.span(Stop::at(lines.end - 1), width)[1];
            pane.reveal([(lines.start, 0), last]);
        } else {
            // The notes under a line come into sight with it, as far as there is room.
            let line = sheet.cursor.line;
            pane.reveal([(line, 0), (line, content.rows(line, width).len() - 1)]);
        }
        pane.reveal(content.span(sheet.cursor, width));
    }
    let sight = pane.look(&mut content, text.width, text.height);
    let stops = content.stops(&sight.positions, width);
    canvas.rows(text, sight.rows);
    for (place, stop) in area.rows().zip(&stops) {
        canvas.spot(place, Spot::Line(*stop));
    }
    if is_scrolled && let (Some(first), Some(last)) = (stops.first(), stops.last()) {
        sheet.cursor = sheet.cursor.clamp(*first, *last);
    }
    if mode != Mode::Glancing {
        draw_cursor(canvas, gutter, patch.digits() as u16, &stops, sheet);
    }
    sight.percent
}

fn draw_cursor(canvas: &mut Canvas, gutter: Rect, digits: u16, stops: &[Stop], sheet: &Sheet) {
    let cursor = stops.iter().position(|it| *it == sheet.cursor);
    for (index, (place, stop)) in gutter.rows().zip(stops).enumerate() {
        let is_marked =
            sheet.is_marking() && stop.note.is_none() && sheet.lines().contains(&stop.line);
        let sign = match cursor == Some(index) {
            true => ">",
            false if is_marked => "┃",
            false => continue,
        };
        canvas.rows(place, [Row::styled(sign, KEY)]);
        canvas.buffer.set_style(Rect { x: place.x + 1, width: digits, ..place }, CHOSEN);
    }
}

impl Annotated<'_> {
    /// The rows of a line, and then those of each of its notes.
    fn parts(&mut self, number: usize, width: usize) -> Vec<Vec<Row>> {
        let margin = self.patch.digits() + 1;
        let notes = self.sheet.notes_under(number).map(|it| note_rows(it, margin, width));
        [self.patch.rows(number, width)].into_iter().chain(notes).collect()
    }

    /// What each row of a line belongs to.
    fn owners(&mut self, line: usize, width: usize) -> Vec<Stop> {
        let parts = self.parts(line, width).into_iter().enumerate();
        parts
            .flat_map(|(index, rows)| vec![Stop { line, note: index.checked_sub(1) }; rows.len()])
            .collect()
    }

    /// The first and the last row of `stop`.
    fn span(&mut self, stop: Stop, width: usize) -> [Position; 2] {
        let owners = self.owners(stop.line, width);
        let first = owners.iter().position(|it| *it == stop);
        let last = owners.iter().rposition(|it| *it == stop);
        [first, last].map(|row| (stop.line, row.unwrap_or_default()))
    }

    fn stops(&mut self, positions: &[Position], width: usize) -> Vec<Stop> {
        let mut stops = Vec::new();
        for rows in positions.chunk_by(|a, b| a.0 == b.0) {
            let (line, first) = rows[0];
            stops.extend(self.owners(line, width).into_iter().skip(first).take(rows.len()));
        }
        stops
    }
}

impl Content for Annotated<'_> {
    fn range(&self) -> Range<usize> {
        self.patch.range()
    }

    fn line(&mut self, number: usize) -> Row {
        self.patch.line(number)
    }

    fn rows(&mut self, number: usize, width: usize) -> Vec<Row> {
        self.parts(number, width).concat()
    }
}

fn note_rows(Note { comment, lines }: &Note, margin: usize, width: usize) -> Vec<Row> {
    let excerpt = &comment.excerpt;
    let spaced = |text: String| text.replace('\t', "    ");
    let mut texts = Vec::new();
    match lines {
        Some(lines) if lines.len() == 1 => {}
        Some(lines) => texts.push(Row::styled(
            format!("On these {} lines:", lines.len().min(excerpt.quote.len())),
            DIM,
        )),
        None => {
            let place = format!("{}, {}", line(&excerpt.path), excerpt.lines());
            texts.push(Row::styled(format!("On {place}, no longer in the diff:"), DIM));
            let quote = excerpt.quote.iter().take(MAX_QUOTED);
            texts.extend(quote.map(|it| Row::styled(spaced(exact(it)), DIM)));
            texts.extend((excerpt.quote.len() > MAX_QUOTED).then(|| Row::styled("…", DIM)));
        }
    }
    let text = spaced(clean(comment.draft.text.trim_end()));
    texts.extend(text.split('\n').map(|it| Row::styled(it.to_owned(), BOLD)));
    let bar = Span::styled(format!("{:margin$}▌ ", ""), YELLOW);
    let rows = texts.iter().flat_map(|it| wrap(it, width.saturating_sub(margin + 2), 0));
    rows.map(|row| [bar.clone()].into_iter().chain(row.spans).collect()).collect()
}
