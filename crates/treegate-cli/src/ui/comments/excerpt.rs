//! The lines that a comment is about: where they were, what they said, and finding them again.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use treegate::FileChange;

use crate::render::path_name;
use crate::ui::content::{Patch, Quoted, Side};

/// So many lines on each side tell equal lines apart.
const NEIGHBOURS: usize = 3;
/// Lines with fewer letters and digits, such as a closing brace, are not known by their text alone.
const TELLING: usize = 8;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    pub path: String,
    /// Where the file was, if it has moved.
    pub old_path: Option<String>,
    /// The first and the last of its removed lines, as the old file numbers them.
    old_lines: Option<[usize; 2]>,
    /// The same for its other lines, in the new file.
    new_lines: Option<[usize; 2]>,
    /// The lines as a patch has them, each with its sign.
    pub quote: Vec<String>,
    /// The lines above, the nearest first.
    before: Vec<String>,
    after: Vec<String>,
}

impl Excerpt {
    /// It is `None` if the `marked` lines of the patch have no code.
    pub fn cut(file: &FileChange, patch: &Patch, marked: Range<usize>) -> Option<Self> {
        let start = patch.whole_line(marked.start).start;
        let lines: Vec<_> = (start..marked.end).filter_map(|it| patch.quoted(it)).collect();
        let first = lines.iter().position(|it| it.number.is_some())?;
        let last = lines.iter().rposition(|it| it.number.is_some())?;
        let lines = &lines[first..=last];
        let neighbours = |side: &mut dyn Iterator<Item = usize>| {
            side.filter_map(|it| patch.quoted(it)).take(NEIGHBOURS).map(|it| it.text).collect()
        };
        Some(Self {
            path: path_name(&file.path),
            old_path: file.old_path.as_deref().map(path_name),
            old_lines: numbers(lines, Side::Old),
            new_lines: numbers(lines, Side::New),
            quote: lines.iter().map(|it| it.text.clone()).collect(),
            before: neighbours(&mut (0..lines.first()?.index).rev()),
            after: neighbours(&mut (lines.last()?.index + 1..patch.length())),
        })
    }

    /// Where its lines are in a `patch` of the same file, which may be a later one.
    pub fn find_in(&self, patch: &Patch) -> Option<Range<usize>> {
        let all: Vec<_> = (0..patch.length()).filter_map(|it| patch.quoted(it)).collect();
        let length = self.quote.len().max(1);
        let starts: Vec<_> = (0..(all.len() + 1).saturating_sub(length))
            .filter(|start| all[*start..][..length].iter().map(|it| &it.text).eq(&self.quote))
            .collect();
        let letters = self.quote.iter().flat_map(|it| it.chars()).filter(|it| it.is_alphanumeric());
        let is_telling = starts.len() == 1 && letters.count() >= TELLING;
        let rank = |start: usize| {
            let lines = &all[start..][..length];
            let shared = agreeing(&self.before, all[..start].iter().rev())
                + agreeing(&self.after, all[start + length..].iter());
            let first = numbers(lines, Side::New).or(numbers(lines, Side::Old))?[0];
            let distance = first.abs_diff(self.first_line());
            (is_telling || shared > 0 || distance == 0).then_some((
                shared,
                Reverse(distance),
                start,
            ))
        };
        let (.., start) = starts.into_iter().filter_map(rank).max()?;
        Some(all[start].index..patch.whole_line(all[start + length - 1].index).end)
    }

    pub fn is_of(&self, path: &Path) -> bool {
        // Spelling out each of a large change's names would be slow, and only one with a backslash can need it.
        match self.path.contains('\\') {
            true => path_name(path) == self.path,
            false => path.as_os_str() == self.path.as_str(),
        }
    }

    pub fn first_line(&self) -> usize {
        self.new_lines.or(self.old_lines).map_or(0, |[first, _]| first)
    }

    /// Its sides and numbers, such as `old line 7 and new lines 6-8`.
    pub fn lines(&self) -> String {
        let name = |side: &str, [first, last]: [usize; 2]| match first == last {
            true => format!("{side} line {first}"),
            false => format!("{side} lines {first}-{last}"),
        };
        let old = self.old_lines.map(|it| name("old", it));
        let new = self.new_lines.map(|it| name("new", it));
        old.into_iter().chain(new).collect::<Vec<_>>().join(" and ")
    }
}

fn numbers(lines: &[Quoted], side: Side) -> Option<[usize; 2]> {
    let mut own = lines.iter().filter_map(|it| it.number).filter(|it| it.0 == side).map(|it| it.1);
    let first = own.next()?;
    Some([first, own.next_back().unwrap_or(first)])
}

/// How many of the neighbours on one side are as they were. The start of a hunk is like any other, and says nothing.
fn agreeing<'a>(were: &[String], are: impl Iterator<Item = &'a Quoted>) -> usize {
    let same = were.iter().zip(are).take_while(|(was, is)| **was == is.text);
    same.filter(|(_, is)| is.number.is_some()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch(hunks: &str) -> Patch {
        Patch::parse("f".as_ref(), hunks.as_bytes())
    }

    fn cut(hunks: &str, marked: Range<usize>) -> Option<Excerpt> {
        let file = serde_json::from_str(r#"{"path": "f", "status": "M"}"#).unwrap();
        Excerpt::cut(&file, &patch(hunks), marked)
    }

    #[test]
    fn it_has_the_numbers_of_each_side_and_the_whole_of_a_long_line() {
        let long = "x".repeat(5000);
        let hunks = format!("@@ -7,2 +9,2 @@\n same\n-old\n+{long}\n");
        let all = cut(&hunks, 0..4).unwrap();
        assert_eq!(all.lines(), "old line 8 and new lines 9-10");
        assert_eq!(all.quote, [" same", "-old", &format!("+{long}")]);
        assert_eq!(cut(&hunks, 4..5).unwrap().find_in(&patch(&hunks)), Some(3..5));
        assert!(cut(&hunks, 0..1).is_none());
    }

    #[test]
    fn it_follows_its_lines_and_is_not_put_on_others_that_look_the_same() {
        let brace = cut("@@ -0,0 +1,4 @@\n+a {\n+}\n+b {\n+}\n", 4..5).unwrap();
        let grown = patch("@@ -0,0 +1,6 @@\n+c {\n+}\n+a {\n+}\n+b {\n+}\n");
        assert_eq!(brace.find_in(&grown), Some(6..7));
        assert_eq!(brace.find_in(&patch("@@ -0,0 +1,2 @@\n+a {\n+}\n")), None);
    }
}
