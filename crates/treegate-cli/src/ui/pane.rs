//! Scrolling through text of any length. Only the lines in sight are ever styled or wrapped.

use std::ops::Range;

use super::style::{Row, wrap};

pub trait Content {
    /// The numbers of the lines that there are.
    fn range(&self) -> Range<usize>;

    fn line(&mut self, number: usize) -> Row;

    /// How far the later rows of a long line are indented.
    fn indent(&self) -> usize {
        0
    }

    /// A line as it is shown. It has at least one row.
    fn rows(&mut self, number: usize, width: usize) -> Vec<Row> {
        wrap(&self.line(number), width, self.indent())
    }
}

impl Content for Vec<Row> {
    fn range(&self) -> Range<usize> {
        0..self.len()
    }

    fn line(&mut self, number: usize) -> Row {
        self[number].clone()
    }

    fn indent(&self) -> usize {
        2
    }
}

/// A line, and one of the rows that it is wrapped into.
pub type Position = (usize, usize);

#[derive(Clone, Copy, PartialEq)]
pub enum Motion {
    Rows(isize),
    Pages(isize),
    Start,
    End,
}

impl Motion {
    /// Where it leads from `index`, in a list of `length` of which `page` are in sight.
    pub fn in_list(self, index: usize, length: usize, page: usize) -> usize {
        let wanted = match self {
            Self::Rows(rows) => index.saturating_add_signed(rows),
            Self::Pages(pages) => index.saturating_add_signed(pages * page.max(1) as isize),
            Self::Start => 0,
            Self::End => usize::MAX,
        };
        wanted.min(length.saturating_sub(1))
    }
}

#[derive(Clone, Default)]
pub struct Pane {
    top: Position,
    /// Whether it stays at the end as the text grows.
    follows: bool,
    /// They are carried out when it is next drawn, since they depend on its size.
    motions: Vec<Motion>,
    /// The first and last rows of what is to be brought into sight then.
    wanted: Vec<[Position; 2]>,
}

/// The rows in sight, and how much of the text is at or above the last of them, unless all of it fits.
pub struct Sight {
    pub rows: Vec<Row>,
    pub positions: Vec<Position>,
    pub percent: Option<usize>,
}

impl Pane {
    pub fn at_end() -> Self {
        Self { follows: true, ..Self::default() }
    }

    pub fn at_line(number: usize) -> Self {
        Self { top: (number, 0), ..Self::default() }
    }

    pub fn scroll(&mut self, motion: Motion) {
        self.motions.push(motion);
    }

    pub fn is_about_to_scroll(&self) -> bool {
        !self.motions.is_empty()
    }

    /// If the rows do not all fit, the first are shown. A later call counts for more than an earlier one.
    pub fn reveal(&mut self, rows: [Position; 2]) {
        self.wanted.push(rows);
    }

    pub fn look(&mut self, content: &mut dyn Content, width: u16, height: u16) -> Sight {
        let range = content.range();
        let height = usize::from(height);
        if range.is_empty() || height == 0 {
            self.motions.clear();
            self.wanted.clear();
            return Sight { rows: Vec::new(), positions: Vec::new(), percent: None };
        }
        let mut text = Wrapped { content, width: width.into(), range: range.clone() };
        let start = (range.start, 0);
        let end = text.up((range.end, 0), height);
        let mut top = if self.follows { end } else { self.top.clamp(start, end) };
        top.1 = top.1.min(text.rows(top.0).len() - 1);
        for motion in std::mem::take(&mut self.motions) {
            let mut by = |rows: isize| match rows < 0 {
                true => text.up(top, rows.unsigned_abs()),
                false => text.down(top, rows.unsigned_abs()).min(end),
            };
            top = match motion {
                Motion::Rows(rows) => by(rows),
                Motion::Pages(pages) => by(pages * (height as isize - 1).max(1)),
                Motion::Start => start,
                Motion::End => end,
            };
            self.follows = top == end && (self.follows || top != start);
        }
        for [first, last] in std::mem::take(&mut self.wanted) {
            top = top.max(text.up(last, height - 1)).min(first);
            self.follows = false;
        }
        self.top = top;
        let lines = (top.0..range.end).flat_map(|line| {
            text.rows(line).into_iter().enumerate().map(move |(index, row)| ((line, index), row))
        });
        let (positions, rows): (Vec<_>, Vec<_>) = lines.skip(top.1).take(height).unzip();
        let seen = positions.last().map_or(0, |(last, _)| last + 1 - range.start);
        let percent = if top == end { 100 } else { (seen * 100 / range.len()).min(99) };
        Sight { rows, positions, percent: (start != end).then_some(percent) }
    }
}

struct Wrapped<'a> {
    content: &'a mut dyn Content,
    width: usize,
    range: Range<usize>,
}

impl Wrapped<'_> {
    fn rows(&mut self, number: usize) -> Vec<Row> {
        self.content.rows(number, self.width)
    }

    fn up(&mut self, (mut line, mut row): Position, rows: usize) -> Position {
        while row < rows && line > self.range.start {
            line -= 1;
            row += self.rows(line).len();
        }
        (line, row.saturating_sub(rows))
    }

    fn down(&mut self, (mut line, row): Position, rows: usize) -> Position {
        let mut row = row + rows;
        while line < self.range.end
            && let Some(left) = row.checked_sub(self.rows(line).len())
        {
            (line, row) = (line + 1, left);
        }
        (line, row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_shows_what_wrapping_the_whole_text_would() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let line = |number: usize| Row::from(format!("{number}.").repeat(random.usize(..15)));
            let mut text: Vec<_> = (0..20).map(line).collect();
            let all: Vec<_> = text.iter().flat_map(|it| wrap(it, 10, 2)).collect();
            let mut pane = Pane::default();
            let mut top = 0;
            for _ in 0..20 {
                let rows = random.isize(-9..9);
                let pages = random.isize(-1..2);
                let motions =
                    [Motion::Rows(rows), Motion::Pages(pages), Motion::Start, Motion::End];
                let motion = motions[random.usize(..4)];
                top = motion.in_list(top, all.len() - 5, 5);
                pane.scroll(motion);
                assert_eq!(pane.look(&mut text, 10, 6).rows, all[top..top + 6]);
            }
        }
    }
}
