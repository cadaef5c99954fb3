//! Styles, and fitting styled text into a width.
//!
//! Only the terminal's own palette is used, and never as a background, so that light and dark
//! terminals both work. Nothing is told by colour alone.

use ansi_to_tui::IntoText;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const DIM: Style = Style::new().add_modifier(Modifier::DIM);
pub const CHOSEN: Style = Style::new().add_modifier(Modifier::REVERSED);
pub const GREEN: Style = Style::new().fg(Color::Green);
pub const RED: Style = Style::new().fg(Color::Red);
pub const YELLOW: Style = Style::new().fg(Color::Yellow);
pub const CYAN: Style = Style::new().fg(Color::Cyan);
pub const KEY: Style = CYAN.add_modifier(Modifier::BOLD);

pub type Row = Line<'static>;

/// The lines of what `render` has written for the command line.
pub fn rendered(text: &str) -> Vec<Row> {
    let text = text.replace('\t', "    ");
    text.into_text().map(|it| it.lines).unwrap_or_default()
}

pub fn one_row(text: &str) -> Row {
    rendered(text).into_iter().next().unwrap_or_default()
}

/// Each character as the terminal shows it, with its width and its style.
fn cells<'a>(line: &'a Line<'a>) -> impl Iterator<Item = (&'a str, usize, Style)> {
    let graphemes = line.styled_graphemes(PLAIN);
    graphemes.map(|it| (it.symbol, Span::raw(it.symbol).width(), it.style))
}

fn join(cells: &[(&str, usize, Style)]) -> Row {
    let runs = cells.chunk_by(|a, b| a.2 == b.2);
    runs.map(|run| Span::styled(run.iter().map(|it| it.0).collect::<String>(), run[0].2)).collect()
}

/// Exactly `width` columns of `line`: padded, or cut off with an ellipsis.
pub fn fit<'a>(line: impl Into<Line<'a>>, width: usize) -> Row {
    let line = line.into();
    let mut used = 0;
    let mut kept = Vec::new();
    for cell in cells(&line) {
        if used + cell.1 > width {
            while used >= width
                && let Some((_, room, _)) = kept.pop()
            {
                used -= room;
            }
            kept.extend((width > 0).then_some(("…", 1, cell.2)));
            used += 1;
            break;
        }
        used += cell.1;
        kept.push(cell);
    }
    kept.extend((used..width).map(|_| (" ", 1, PLAIN)));
    join(&kept)
}

/// The end of `text` in at most `width` columns, which for a path is the part that matters.
pub fn tail(text: &str, width: usize) -> String {
    let line = Line::raw(text);
    let all = cells(&line).collect::<Vec<_>>();
    let mut used = 1;
    if line.width() <= width {
        return text.to_owned();
    }
    let fits = |cell: &&(&str, usize, Style)| {
        used += cell.1;
        used <= width
    };
    let kept = all.iter().rev().take_while(fits).count();
    ["…"].into_iter().chain(all[all.len() - kept..].iter().map(|it| it.0)).collect()
}

/// Breaks `line` into rows, after a space where one is near. Later rows begin with `indent` spaces.
pub fn wrap(line: &Line<'_>, width: usize, indent: usize) -> Vec<Row> {
    const NEAR: usize = 20;
    let all = cells(line).collect::<Vec<_>>();
    let mut rows = Vec::new();
    let mut rest = all.as_slice();
    loop {
        let margin = if rows.is_empty() { 0 } else { indent.min(width / 2) };
        let mut used = margin;
        let fits = |cell: &&(&str, usize, Style)| {
            used += cell.1;
            used <= width
        };
        let most = rest.iter().take_while(fits).count().max(1).min(rest.len());
        let mut near = (most.saturating_sub(NEAR).max(indent + 1)..=most).rev();
        let space = near.find(|end| rest[end - 1].0 == " ").filter(|_| most < rest.len());
        let (taken, left) = rest.split_at(space.unwrap_or(most));
        let mut row = join(taken);
        row.spans.insert(0, " ".repeat(margin).into());
        rows.push(row);
        if left.is_empty() {
            return rows;
        }
        rest = left;
    }
}

pub fn wrap_all(lines: &[Row], width: u16) -> Vec<Row> {
    lines.iter().flat_map(|line| wrap(line, width.into(), 0)).collect()
}

/// Cells of the given widths, with a space after each. One of no width is left out.
pub fn columns(cells: impl IntoIterator<Item = (Row, usize)>) -> Row {
    let shown = cells.into_iter().filter(|(_, width)| *width > 0);
    shown.flat_map(|(cell, width)| fit(cell, width).spans.into_iter().chain([" ".into()])).collect()
}

/// The row as the one that keys act on, if it `is_chosen`. Its own colours would turn into backgrounds.
pub fn mark(row: Row, is_chosen: bool, width: u16) -> Row {
    match is_chosen {
        true => fit(format!(">{row}"), width.into()).style(CHOSEN),
        false => [Span::raw(" ")].into_iter().chain(row.spans).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_any_widths_keeps_to_its_columns_and_loses_nothing_when_wrapped() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let pieces = ["a", " ", "日", "é", "e\u{301}", "👩‍💻", "/"];
            let text: String = (0..random.usize(..60)).map(|_| pieces[random.usize(..7)]).collect();
            let width = random.usize(4..40);
            let indent = random.usize(..8);
            assert_eq!(fit(text.as_str(), width).width(), width, "{text}");
            assert!(Line::raw(tail(&text, width)).width() <= width, "{text}");
            let rows = wrap(&Line::raw(&text), width, indent);
            assert!(rows.iter().all(|row| row.width() <= width), "{text}");
            let spans = rows.iter().flat_map(|row| &row.spans[1..]);
            assert_eq!(spans.map(|it| &*it.content).collect::<String>(), text);
        }
    }
}
