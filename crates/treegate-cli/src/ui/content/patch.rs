//! The change to one file. It is shown at once, and coloured a block at a time as that comes into sight.

use std::collections::HashMap;
use std::io::Cursor;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ratatui::style::Style;
use ratatui::text::Span;
use treegate::{Change, FileStat};

use super::colours::Colours;
use super::lines::Lines;
use super::words::changed_words;
use crate::render::exact;
use crate::ui::feed::Feed;
use crate::ui::pane::Content;
use crate::ui::style::{CHOSEN, CYAN, DIM, GREEN, PLAIN, RED, Row};

const MAX_HEADER: usize = 64 << 10;
const BLOCK: usize = 300;
/// So many blocks keep their colours.
const MAX_BLOCKS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Same,
    Added,
    Removed,
    /// The line that begins a hunk.
    Place,
    /// What git says of the file, such as its new mode.
    Remark,
    /// Words of treegate's own in place of git's.
    Note(&'static str),
}

struct Entry {
    kind: Kind,
    /// Its line in the patch.
    source: usize,
    /// Its line in the file. The further pieces of a very long line have none.
    number: Option<usize>,
}

struct Parsed {
    path: PathBuf,
    lines: Lines,
    entries: Vec<Entry>,
    digits: usize,
    /// Whether every line ends in CRLF. Only then are carriage returns not shown.
    is_crlf: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Old,
    New,
}

/// A line as a comment quotes it.
pub struct Quoted {
    /// Its place among the lines that are shown.
    pub index: usize,
    /// All of it, with its sign.
    pub text: String,
    /// Its line in the file, if it is code.
    pub number: Option<(Side, usize)>,
}

pub struct Patch {
    parsed: Arc<Parsed>,
    blocks: HashMap<usize, Feed<Vec<Row>>>,
}

impl Patch {
    pub fn read(change: &Change, file: &FileStat) -> treegate::Result<Self> {
        let part = change.of_file(&file.change)?;
        let mut bytes = Vec::new();
        if file.added.is_some() {
            part.write_patch(&mut bytes)?;
        } else {
            // Of a binary file only the header is of use, and the writing fails when this is full.
            let mut header = Cursor::new([0; MAX_HEADER]);
            let written = part.write_patch(&mut header);
            bytes.extend(&header.get_ref()[..header.position() as usize]);
            written.or_else(|error| if bytes.len() == MAX_HEADER { Ok(()) } else { Err(error) })?;
        }
        Ok(Self::parse(&file.change.path, &bytes))
    }

    /// One that has only a `note`.
    pub fn saying(note: &'static str) -> Self {
        let mut lines = Lines::default();
        lines.push(b"\n");
        let entries = vec![Entry { kind: Kind::Note(note), source: 0, number: None }];
        let parsed = Parsed { path: PathBuf::new(), lines, entries, digits: 1, is_crlf: false };
        Self { parsed: Arc::new(parsed), blocks: HashMap::new() }
    }

    pub fn length(&self) -> usize {
        self.parsed.entries.len()
    }

    /// The width of its line numbers.
    pub fn digits(&self) -> usize {
        self.parsed.digits
    }

    pub fn first_change(&self) -> usize {
        let is_change = |it: &Entry| matches!(it.kind, Kind::Added | Kind::Removed);
        self.parsed.entries.iter().position(is_change).unwrap_or_default()
    }

    /// All the pieces of the line of which `index` is one. Only a very long line has several.
    pub fn whole_line(&self, index: usize) -> Range<usize> {
        let goes_on = |index: &usize| {
            self.parsed.entries.get(*index).is_some_and(|it| {
                it.number.is_none() && matches!(it.kind, Kind::Same | Kind::Added | Kind::Removed)
            })
        };
        let before = (1..=index).rev().take_while(goes_on).count();
        index - before..index + 1 + (index + 1..).take_while(goes_on).count()
    }

    /// It is `None` for what is said of the file, and for the further pieces of a line.
    pub fn quoted(&self, index: usize) -> Option<Quoted> {
        let entry = self.parsed.entries.get(index)?;
        let (sign, side) = match entry.kind {
            Kind::Same => (" ", Side::New),
            Kind::Added => ("+", Side::New),
            Kind::Removed => ("-", Side::Old),
            // Its numbers are left out, since they change with every edit above it.
            Kind::Place => return Some(Quoted { index, text: "@@".into(), number: None }),
            Kind::Remark | Kind::Note(_) => return None,
        };
        let number = Some((side, entry.number?));
        let mut text = sign.to_owned();
        text.extend(self.whole_line(index).map(|it| self.parsed.text(it)));
        Some(Quoted { index, text, number })
    }

    pub fn parse(path: &Path, patch: &[u8]) -> Self {
        let mut lines = Lines::default();
        let mut entries = Vec::<Entry>::new();
        lines.push(patch);
        let mut next = None::<[usize; 2]>;
        let mut is_whole = true;
        let mut last_kind = None;
        for source in lines.range() {
            let line = lines.get(source);
            let (kind, number) = match (line.as_bytes()[0], &mut next) {
                _ if !is_whole => (last_kind, None),
                (b'+', Some([_, new])) => (Some(Kind::Added), Some(advance(new))),
                (b'-', Some([old, _])) => (Some(Kind::Removed), Some(advance(old))),
                (b' ', Some([old, new])) => {
                    (Some(Kind::Same), Some((advance(old), advance(new)).1))
                }
                (b'G', _) => {
                    let kind = Kind::Note(
                        "The file is binary, or larger than 16 MiB, so its lines are not shown.",
                    );
                    entries.push(Entry { kind, source, number: None });
                    break;
                }
                (b'i', _) if line.ends_with(" 120000\n") => {
                    (Some(Kind::Note("a symbolic link")), None)
                }
                (b'\\', _) => (Some(Kind::Remark), None),
                (b'@', _) => {
                    next = Some(first_lines(&line));
                    (Some(Kind::Place), None)
                }
                _ => {
                    next = None;
                    let says_nothing = ["diff ", "index ", "--- ", "+++ ", "similarity "];
                    let is_news = !says_nothing.iter().any(|it| line.starts_with(it));
                    (is_news.then_some(Kind::Remark), None)
                }
            };
            entries.extend(kind.map(|kind| Entry { kind, source, number }));
            (is_whole, last_kind) = (line.ends_with('\n'), kind);
        }
        let largest = entries.iter().filter_map(|it| it.number).max().unwrap_or_default();
        let mut code =
            entries.iter().filter(|it| it.number.is_some()).map(|it| lines.get(it.source));
        let is_crlf = code.all(|line| line.ends_with("\r\n"));
        let parsed = Parsed {
            path: path.into(),
            lines,
            entries,
            digits: largest.to_string().len(),
            is_crlf,
        };
        Self { parsed: Arc::new(parsed), blocks: HashMap::new() }
    }
}

fn advance(number: &mut usize) -> usize {
    std::mem::replace(number, *number + 1)
}

/// The two line numbers in `@@ -12,3 +14,5 @@`.
fn first_lines(place: &str) -> [usize; 2] {
    let number = |side: &str| side.get(1..)?.split(',').next()?.parse().ok();
    [1, 2].map(|word| place.split(' ').nth(word).and_then(number).unwrap_or(1))
}

impl Content for Patch {
    fn range(&self) -> Range<usize> {
        0..self.parsed.entries.len()
    }

    fn line(&mut self, number: usize) -> Row {
        let block = number / BLOCK;
        let parsed = &self.parsed;
        if self.blocks.len() > MAX_BLOCKS {
            // A pane looks at the last lines whenever it is drawn.
            let last = parsed.entries.len() / BLOCK;
            self.blocks.retain(|it, _| it.abs_diff(block) <= 1 || it + 1 >= last);
        }
        let feed = self.blocks.entry(block).or_insert_with(|| {
            let parsed = parsed.clone();
            Feed::start(move |rows, cancel| {
                let range = block * BLOCK..parsed.entries.len().min((block + 1) * BLOCK);
                let mut colours = Colours::of(&parsed.path);
                let wanted = range.take_while(|_| !cancel.is_cancelled());
                let coloured = wanted.map(|it| parsed.coloured(it, &mut colours)).collect();
                rows.update(|it| *it = coloured);
            })
        });
        let coloured = feed.get().get(number % BLOCK).cloned();
        coloured.unwrap_or_else(|| parsed.row(number, &[], &[]))
    }

    fn indent(&self) -> usize {
        self.parsed.digits + 3
    }
}

impl Parsed {
    /// Without its sign and its newline.
    fn text(&self, index: usize) -> String {
        let entry = &self.entries[index];
        let line = self.lines.get(self.entries[index].source);
        let end = if self.is_crlf && entry.number.is_some() { "\r\n" } else { "\n" };
        let line = if let Kind::Note(note) = entry.kind { note } else { &line };
        line.strip_suffix(end).unwrap_or(line)[usize::from(entry.number.is_some())..].to_owned()
    }

    fn coloured(&self, index: usize, colours: &mut Colours) -> Row {
        let kind = self.entries[index].kind;
        let text = self.text(index);
        let words = self.partner(index).map(|other| match kind {
            Kind::Removed => changed_words(&text, &self.text(other)).0,
            _ => changed_words(&self.text(other), &text).1,
        });
        if kind == Kind::Place {
            colours.restart();
        }
        let is_code = matches!(kind, Kind::Same | Kind::Added);
        let syntax = if is_code { colours.next_line(&text) } else { Vec::new() };
        self.row(index, &syntax, &words.unwrap_or_default())
    }

    /// Where removed lines are followed by added ones, the first goes with the first, and so on.
    fn partner(&self, index: usize) -> Option<usize> {
        let kind = self.entries[index].kind;
        let length = |kind, side: &mut dyn Iterator<Item = &Entry>| {
            Some(side.take(BLOCK).take_while(|it| it.kind == kind).count()).filter(|it| *it < BLOCK)
        };
        let back = |from: usize, kind| length(kind, &mut self.entries[..from].iter().rev());
        let on = |from: usize, kind| length(kind, &mut self.entries[from..].iter());
        let before = back(index, kind)?;
        match kind {
            Kind::Removed => {
                let first = index + on(index, kind)?;
                (before < on(first, Kind::Added)?).then_some(first + before)
            }
            Kind::Added => {
                back(index - before, Kind::Removed).filter(|it| before < *it).map(|it| index - it)
            }
            _ => None,
        }
    }

    fn row(&self, index: usize, syntax: &[(Range<usize>, Style)], words: &[Range<usize>]) -> Row {
        let (Entry { kind, number, .. }, text) = (&self.entries[index], self.text(index));
        let (sign, base) = match kind {
            Kind::Same => (' ', PLAIN),
            Kind::Added => ('+', GREEN),
            Kind::Removed => ('-', RED),
            Kind::Place => (' ', CYAN.dim()),
            Kind::Remark | Kind::Note(_) => (' ', DIM),
        };
        let number = number.map(|it| it.to_string()).unwrap_or_default();
        let mut row = Row::from(vec![
            Span::styled(
                format!("{number:>0$} ", self.digits),
                if sign == ' ' { DIM } else { base },
            ),
            Span::styled(format!("{sign} "), base.bold()),
        ]);
        let end = text.len();
        let ranges = syntax.iter().map(|it| &it.0).chain(words);
        let mut cuts: Vec<_> = ranges.flat_map(|it| [it.start, it.end]).chain([0, end]).collect();
        cuts.retain(|cut| *cut <= end);
        cuts.sort_unstable();
        cuts.dedup();
        for cut in cuts.windows(2) {
            let style = match syntax.iter().find(|it| it.0.contains(&cut[0])) {
                _ if words.iter().any(|it| it.contains(&cut[0])) => CHOSEN,
                found => found.map(|it| it.1).unwrap_or_default(),
            };
            let shown = exact(&text[cut[0]..cut[1]]).replace('\t', "    ");
            row.push_span(Span::styled(shown, base.patch(style)));
        }
        row
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_looks_like_a_header_is_shown_and_only_changed_words_are_marked() {
        let long = "d".repeat(5000);
        let patch = format!(
            "diff --git a/f b/f\nold mode 100644\n--- a/f\n+++ b/f\n@@ -9,4 +9,4 @@\n same\r\n--- one two\n-crlf\n+-- one six\n+crlf\r\n+{long}\n+++ \x1b[2J\n"
        );
        let parsed = Patch::parse("f".as_ref(), patch.as_bytes()).parsed;
        let mut colours = Colours::of("f".as_ref());
        let shown = |span: &Span| match span.style.add_modifier.contains(CHOSEN.add_modifier) {
            true => format!("[{span}]"),
            false => span.to_string(),
        };
        let row = |index| parsed.coloured(index, &mut colours).iter().map(shown).collect();
        let rows: Vec<String> = (0..parsed.entries.len()).map(row).collect();
        let expected = [
            "     old mode 100644",
            "     @@ -9,4 +9,4 @@",
            " 9   same\\r",
            "10 - -- one [two]",
            "11 - crlf",
            "10 + -- one [six]",
            "11 + crlf[\\r]",
            &format!("12 + {}", &long[..4095]),
            &format!("   + {}", &long[4095..]),
            "13 + ++ \\u{1b}[2J",
        ];
        assert_eq!(rows, expected);
    }
}
