//! Which of the other side's lines a resolution has dropped.
//!
//! Two sides have changed a text, and a worker has resolved that. It may rewrite the other side's lines,
//! as it must to join two edits of one line. It may not put its own or the old lines in their place.
//! A line that the user has not committed may be rewritten only so that the user's edit still shows.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag};

use super::dropped::words;

/// After this long, a comparison settles for larger stretches of changed lines.
const PATIENCE: Duration = Duration::from_secs(2);

/// A longer line counts as rewritten nowhere, and neither does one beyond so many in one stretch.
const LONGEST_LINE: usize = 1000;
const MOST_LINES: usize = 200;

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

/// One version, by its lines.
struct Text<'a> {
    lines: Lines<'a>,
    counts: HashMap<&'a [u8], usize>,
}

struct Comparison<'a> {
    old: Text<'a>,
    other: Text<'a>,
    own: Text<'a>,
    resolved: Text<'a>,
    own_edits: Vec<Edit>,
}

impl<'a> Versions<'a> {
    /// `is_users` picks the user's uncommitted lines, and `is_elsewhere` those that the worker has moved to another file.
    pub fn overruled(
        &self,
        is_users: &dyn Fn(&[u8]) -> bool,
        is_elsewhere: &dyn Fn(&[u8]) -> bool,
    ) -> Overruled<'a> {
        let [old, other, own, resolved] =
            [self.old, self.other, self.own, self.resolved].map(Text::of);
        let texts =
            Comparison { own_edits: edits(&old.lines, &own.lines), old, other, own, resolved };
        let others_edits = edits(&texts.old.lines, &texts.other.lines);
        // A side that is taken whole has not moved the other's lines. It has undone their order.
        let is_one_side = [self.old, self.own].contains(&self.resolved);

        let mut found = Overruled::default();
        for edit in edits(&texts.other.lines, &texts.resolved.lines) {
            let replacement = &texts.resolved.lines[edit.after.clone()];
            for index in edit.before.clone() {
                let line = texts.other.lines[index];
                let origin = others_edits.iter().find(|it| it.after.contains(&index));
                let is_moved = !is_one_side && texts.resolved.count(line) >= texts.expected(line);
                let is_kept = is_blank(line)
                    || is_moved
                    || texts.was_changed_before(line)
                    || texts.is_rewritten(line, origin, replacement, is_users(line))
                    || is_elsewhere(line);
                found.removed.extend((!is_kept).then_some(line));
            }
            let touches =
                |it: &&Edit| it.after.start <= edit.before.end && edit.before.start <= it.after.end;
            for origin in others_edits.iter().filter(touches) {
                found.restored.extend(texts.restored(origin, replacement));
            }
        }
        found
    }
}

impl<'a> Text<'a> {
    fn of(text: &'a [u8]) -> Self {
        let lines = text.lines().collect::<Lines<'a>>();
        let mut counts = HashMap::new();
        for line in &lines {
            *counts.entry(*line).or_default() += 1;
        }
        Self { lines, counts }
    }

    fn count(&self, line: &[u8]) -> usize {
        self.counts.get(line).copied().unwrap_or(0)
    }
}

impl<'a> Comparison<'a> {
    /// How often `line` is there if both sides' are kept.
    fn expected(&self, line: &[u8]) -> usize {
        self.other.count(line) + self.own.count(line).saturating_sub(self.old.count(line))
    }

    /// Whether `line` is an old one, which the worker had changed before it met the other side.
    fn was_changed_before(&self, line: &[u8]) -> bool {
        self.other.count(line) <= self.old.count(line)
            && self.own.count(line) < self.old.count(line)
    }

    /// The worker's own version of each stretch that both sides have changed.
    fn rivals_of(&self, origin: &Edit) -> impl Iterator<Item = &[&'a [u8]]> {
        let theirs = origin.before.clone();
        let overlaps = move |it: &&Edit| {
            it.before == theirs || it.before.start < theirs.end && theirs.start < it.before.end
        };
        self.own_edits.iter().filter(overlaps).map(|it| &self.own.lines[it.after.clone()])
    }

    /// Whether `line` lives on in a line of its `replacement` that neither side had.
    fn is_rewritten(
        &self,
        line: &[u8],
        origin: Option<&Edit>,
        replacement: &[&[u8]],
        is_users: bool,
    ) -> bool {
        if origin.is_none() && !is_users {
            return true;
        }
        let earlier = origin.map_or(&[][..], |it| &self.old.lines[it.before.clone()]);
        let rivals: Lines<'_> =
            origin.iter().flat_map(|it| self.rivals_of(it)).flatten().copied().collect();
        let has_own_side = !rivals.is_empty() && rivals.iter().all(|it| replacement.contains(it));
        let is_new =
            |it: &&&[u8]| !is_blank(it) && self.old.count(it) == 0 && self.own.count(it) == 0;
        // Words are compared pair by pair, which would take too long for a generated file.
        let is_short = |it: &&&[u8]| it.len().max(line.len()) <= LONGEST_LINE;
        replacement.iter().filter(is_new).filter(is_short).take(MOST_LINES).any(|new| {
            if new.trim_ascii() == line.trim_ascii() {
                true
            } else if is_users {
                !has_own_side && shows_edit(new, line, earlier)
            } else if has_own_side {
                share(line, new) > 0.5
            } else {
                let is_its_own = |word: &&[u8]| {
                    earlier.iter().chain(&rivals).all(|it| occurrences(it, word) == 0)
                };
                words(line)
                    .filter(is_its_own)
                    .any(|word| word[0].is_ascii_alphanumeric() && occurrences(new, word) > 0)
                    || rivals.iter().all(|rival| !is_closer(new, rival, line))
            }
        })
    }

    /// The lines of `replacement` that stand where the other side had taken lines out.
    fn restored(&self, origin: &Edit, replacement: &[&'a [u8]]) -> Lines<'a> {
        let is_back = |line: &&[u8]| {
            line.iter().any(|it| it.is_ascii_alphanumeric() || !it.is_ascii())
                && self.old.lines[origin.before.clone()].contains(line)
                && self.resolved.count(line) > self.expected(line)
        };
        // The other side removed lines that the worker had changed, and the worker's version stays.
        let stays = |lines: &&[&[u8]]| {
            origin.after.is_empty() && lines.iter().all(|it| replacement.contains(it))
        };
        let own =
            self.rivals_of(origin).filter(stays).flatten().filter(|it| self.other.count(it) == 0);
        replacement.iter().copied().filter(is_back).chain(own.copied()).collect()
    }
}

fn edits(before: &Lines<'_>, after: &Lines<'_>) -> Vec<Edit> {
    let deadline = Some(Instant::now() + PATIENCE);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, before, after, deadline);
    let mut edits = Vec::<Edit>::new();
    let mut ends = [0, 0];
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

/// Whether `new` has the words that `line` added to the `earlier` ones, and none that it took out.
fn shows_edit(new: &[u8], line: &[u8], earlier: &[&[u8]]) -> bool {
    let is_added =
        |word: &&[u8]| earlier.iter().all(|it| occurrences(it, word) < occurrences(line, word));
    let added: Vec<_> = words(line).filter(is_added).collect();
    let has_all = added.iter().all(|word| occurrences(new, word) >= occurrences(line, word));
    let [earlier] = earlier else { return has_all && !added.is_empty() };
    let removed: Vec<_> = words(earlier)
        .filter(|word| occurrences(earlier, word) > occurrences(line, word))
        .collect();
    let lacks_all = removed.iter().all(|word| occurrences(new, word) <= occurrences(line, word));
    has_all && lacks_all && (!added.is_empty() || !removed.is_empty() && share(line, new) > 0.5)
}

/// Whether `new` is rather a version of `one` than of `other`: by its words, or else by its letters.
fn is_closer(new: &[u8], one: &[u8], other: &[u8]) -> bool {
    let letters =
        |it: &[u8]| strsim::normalized_levenshtein(&it.to_str_lossy(), &new.to_str_lossy());
    match share(one, new).total_cmp(&share(other, new)) {
        Ordering::Equal if share(one, new) == 0.0 => letters(one) > letters(other).max(0.5),
        order => order.is_gt(),
    }
}

/// How much of `line` is in `other`, by its words, from 0 to 1.
fn share(line: &[u8], other: &[u8]) -> f64 {
    let others: HashSet<_> = words(other).collect();
    words(line).filter(|word| others.contains(word)).count() as f64
        / words(line).count().max(1) as f64
}

fn occurrences(text: &[u8], word: &[u8]) -> usize {
    words(text).filter(|it| *it == word).count()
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
            (["f(1)", "f(2)", "g(1)", "g(3)"], "-f(2)", "-f(2)"),
            (["v = 1", "v = 2", "v = 5", "v = 6"], "", "-v = 2"),
            (["1;2;3;4", "other;2;3;4", "1;2;3;own", "1;2;3;own"], "-other+1", "-other+1"),
            (["1;2;3", "1;2;3;other", "own;2;3", "other;own;2;3"], "", ""),
            (["1;2;3", "1;3", "1;own;3", "1;own;3"], "+own", "+own"),
            (["1;2;3", "1;3", "1;own;3", "1;3"], "", ""),
            (["1;2;3;4", "1;3;4", "1;2;3;own", "1;2;3;own"], "+2", "+2"),
            (["1", "1;other", "1;other;own", "1;other;own"], "", ""),
            (["1;2", "1;  2", "1;own", "1;own"], "-  2", "-  2"),
            (["", "other", "own", ""], "-other", "-other"),
            (["t=10;r=3", "t=30;r=3", "t=10;r=30", "t=10;r=30"], "-t=30+t=10", "-t=30+t=10"),
            (["d=no", "d=yes", "d=env;v=yes", "d=env;v=yes"], "-d=yes", "-d=yes"),
            (["1;2;3;4", "1;c;2;3;4", "1;own;2;3;4;c", "1;own;2;3;4;c;5"], "-c", "-c"),
            (["1;2;3", "1;other;3", "1;own;3", "1;own;# resolved;3"], "-other", "-other"),
            (["1;2;3", "1;x y;3", "1;own;3", "1;own;# x y;3"], "", "-x y"),
            (["1;2;3", "1;a;b;3", "1;own x;3", "1;own y;3"], "-a-b", "-a-b"),
            (["1;2;3", "1;other;3", "1;own;3", "1;own2;3"], "-other", "-other"),
            (["f(a, b)", "f(a)", "g(a, b)", "g(a)"], "", ""),
            (["f(a, b)", "f(a)", "g(a, b)", "h(a, b)"], "-f(a)", "-f(a)"),
        ] {
            assert_eq!(overruled(texts, false), of_a_commit, "{texts:?}");
            assert_eq!(overruled(texts, true), of_the_user, "{texts:?}");
        }
    }
}
