//! Which of the other side's lines a resolution has dropped.
//!
//! Two sides have changed a text, and a worker has resolved that. It may rewrite the other side's lines,
//! as it must to join two edits of one line. It may not put only its own or the old lines in their place.
//! Of a line that the user has not committed, every word that the user added has to stay.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag};

use super::dropped::words;

/// After this long, a comparison settles for larger stretches of changed lines.
const PATIENCE: Duration = Duration::from_secs(2);

type Lines<'a> = Vec<&'a [u8]>;

/// The versions of one file. A missing file is empty.
pub(crate) struct Versions<'a> {
    /// What both sides began with.
    pub old: &'a [u8],
    pub other: &'a [u8],
    /// The worker's version before it met the other side's.
    pub own: &'a [u8],
    pub resolved: &'a [u8],
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Overruled<'a> {
    /// The other side's lines that are gone.
    pub removed: Lines<'a>,
    /// The lines that are there, although the other side had taken them out.
    pub restored: Lines<'a>,
}

/// A stretch of lines that one text has in place of another's.
struct Edit {
    before: Range<usize>,
    after: Range<usize>,
}

impl<'a> Versions<'a> {
    /// `is_users` picks the user's uncommitted lines, and `is_elsewhere` those that the worker has moved to another file.
    pub fn overruled(
        &self,
        is_users: &dyn Fn(&[u8]) -> bool,
        is_elsewhere: &dyn Fn(&[u8]) -> bool,
    ) -> Overruled<'a> {
        let [old, other, own, resolved] = [self.old, self.other, self.own, self.resolved]
            .map(|text| text.lines().collect::<Lines<'a>>());
        let [in_old, in_other, in_own] =
            [&old, &other, &own].map(|it| it.iter().copied().collect::<HashSet<_>>());
        let others_edits = edits(&old, &other);
        let own_edits = edits(&old, &own);
        let resolution = edits(&other, &resolved);
        // A side that is taken whole has not moved the other's lines. It has undone their order.
        let is_one_side = [self.old, self.own].contains(&self.resolved);
        let written =
            resolution.iter().filter(|_| !is_one_side).flat_map(|it| &resolved[it.after.clone()]);
        let moved: HashSet<_> = written.copied().collect();

        let mut found = Overruled::default();
        for edit in &resolution {
            let replacement = &resolved[edit.after.clone()];
            let is_rewritten = replacement
                .iter()
                .any(|it| !is_blank(it) && !in_old.contains(it) && !in_own.contains(it));
            for (index, line) in edit.before.clone().zip(other[edit.before.clone()].iter().copied())
            {
                // The worker had changed that line before it met the other side.
                let was_own = in_old.contains(line) && !in_own.contains(line);
                if is_blank(line) || was_own || moved.contains(line) || is_elsewhere(line) {
                    continue;
                }
                let origin = others_edits.iter().find(|it| it.after.contains(&index));
                let is_lost = match is_users(line) {
                    true => !keeps_words(
                        line,
                        origin.map_or(&[], |it| &old[it.before.clone()]),
                        replacement,
                    ),
                    false => origin.is_some() && !is_rewritten,
                };
                found.removed.extend(is_lost.then_some(line));
            }

            let touches =
                |it: &&Edit| it.after.start <= edit.before.end && edit.before.start <= it.after.end;
            for origin in others_edits.iter().filter(touches) {
                let count =
                    |lines: &Lines<'_>, line: &[u8]| lines.iter().filter(|it| **it == line).count();
                let is_back = |line: &&[u8]| {
                    let own_gain = count(&own, line).saturating_sub(count(&old, line));
                    line.iter().any(|it| it.is_ascii_alphanumeric() || !it.is_ascii())
                        && old[origin.before.clone()].contains(line)
                        && count(&resolved, line) > count(&other, line) + own_gain
                };
                found.restored.extend(replacement.iter().copied().filter(is_back));
                // The other side removed lines that the worker had changed, and the worker's version stays.
                let overlaps = |it: &&Edit| {
                    it.before.start < origin.before.end && origin.before.start < it.before.end
                };
                for changed in own_edits.iter().filter(|it| origin.after.is_empty() && overlaps(it))
                {
                    let lines = &own[changed.after.clone()];
                    if lines.iter().all(|it| replacement.contains(it)) {
                        found.restored.extend(lines.iter().filter(|it| !in_other.contains(*it)));
                    }
                }
            }
        }
        found
    }
}

fn edits(before: &Lines<'_>, after: &Lines<'_>) -> Vec<Edit> {
    let deadline = Some(Instant::now() + PATIENCE);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, before, after, deadline);
    let (mut edits, mut ends) = (Vec::<Edit>::new(), [0, 0]);
    for step in steps {
        // Only the lengths are used, since the place that a step gives for an empty range can be off.
        let [before, after] =
            [ends[0]..ends[0] + step.old_range().len(), ends[1]..ends[1] + step.new_range().len()];
        ends = [before.end, after.end];
        match edits.last_mut() {
            _ if step.tag() == DiffTag::Equal => {}
            Some(last) if last.before.end == before.start => {
                [last.before.end, last.after.end] = ends
            }
            _ => edits.push(Edit { before, after }),
        }
    }
    edits
}

/// Whether `line`, which took the place of `earlier` ones, added words, and the `replacement` has them all.
fn keeps_words(line: &[u8], earlier: &[&[u8]], replacement: &[&[u8]]) -> bool {
    let count = |text: &[u8], word: &[u8]| words(text).filter(|it| *it == word).count();
    let is_added = |word: &&[u8]| earlier.iter().all(|it| count(it, word) < count(line, word));
    let added: Vec<_> = words(line).filter(is_added).collect();
    let has_all = |text: &&[u8]| added.iter().all(|word| count(text, word) >= count(line, word));
    !added.is_empty() && replacement.iter().any(has_all)
}

fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each text, a semicolon ends a line. The result has the removed lines and then the restored ones.
    fn overruled(texts: [&str; 4], is_users: bool) -> String {
        let [old, other, own, resolved] = texts.map(|it| it.replace(';', "\n").into_bytes());
        let versions = Versions { old: &old, other: &other, own: &own, resolved: &resolved };
        let found =
            versions.overruled(&|line| is_users && !old.lines().any(|it| it == line), &|_| false);
        let marked = |mark, lines: Lines<'_>| {
            lines.iter().map(|it| format!("{mark}{}", it.as_bstr())).collect::<String>()
        };
        marked('-', found.removed) + &marked('+', found.restored)
    }

    #[test]
    fn no_side_may_be_dropped_and_the_users_words_must_all_stay() {
        for (texts, of_a_commit, of_the_user) in [
            (["1;2;3", "1;other;3", "1;own;3", "1;other;own;3"], "", ""),
            (["1;2;3", "1;other;3", "1;own;3", "1;own;3"], "-other", "-other"),
            (["1;2;3", "1;other;3", "1;own;3", "1;own;3;new"], "-other", "-other"),
            (["1;2;3", "1;other;3", "1;own;3", "1;new;3"], "", "-other"),
            (["[a]", "[a, b]", "[a, c]", "[a, b, c]"], "", ""),
            (["f(1)", "f(2)", "g(1)", "g(2)"], "", ""),
            (["f(1)", "f(2)", "g(1)", "g(3)"], "", "-f(2)"),
            (["1;2;3;4", "other;2;3;4", "1;2;3;own", "1;2;3;own"], "-other+1", "-other+1"),
            (["1;2;3", "1;2;3;other", "own;2;3", "other;own;2;3"], "", ""),
            (["1;2;3", "1;3", "1;own;3", "1;own;3"], "+own", "+own"),
            (["1;2;3", "1;3", "1;own;3", "1;3"], "", ""),
            (["1;2;3;4", "1;3;4", "1;2;3;own", "1;2;3;own"], "+2", "+2"),
            (["1", "1;other", "1;other;own", "1;other;own"], "", ""),
            (["1;2", "1;  2", "1;own", "1;own"], "-  2", "-  2"),
            (["", "other", "own", ""], "-other", "-other"),
        ] {
            assert_eq!(overruled(texts, false), of_a_commit, "{texts:?}");
            assert_eq!(overruled(texts, true), of_the_user, "{texts:?}");
        }
    }
}
