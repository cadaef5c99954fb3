//! Which words differ between a removed line and the line that takes its place.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// The ranges of bytes in each. There are none if the lines have little in common.
pub fn changed_words(old: &str, new: &str) -> (Vec<Range<usize>>, Vec<Range<usize>>) {
    let old_words = words(old);
    let new_words = words(new);
    let deadline = Some(Instant::now() + Duration::from_millis(50));
    let bytes = |words: &[&[u8]], range: Range<usize>| {
        let length = |count: usize| words[..count].iter().map(|it| it.len()).sum::<usize>();
        Some(length(range.start)..length(range.end)).filter(|it| !it.is_empty())
    };
    let mut removed = Vec::new();
    let mut added = Vec::new();
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &old_words, &new_words, deadline);
    for step in steps.iter().filter(|it| it.tag() != DiffTag::Equal) {
        removed.extend(bytes(&old_words, step.old_range()));
        added.extend(bytes(&new_words, step.new_range()));
    }
    let changed: usize = removed.iter().chain(&added).map(Range::len).sum();
    let is_alike =
        changed * 10 <= (old.trim().len() + new.trim().len()) * 6 || old.trim() == new.trim();
    if is_alike { (removed, added) } else { Default::default() }
}

/// Runs of letters and digits, runs of spaces, and each other character alone.
fn words(line: &str) -> Vec<&[u8]> {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let belong = |a: &u8, b: &u8| is_letter(a) && is_letter(b) || (*a, *b) == (b' ', b' ');
    line.as_bytes().chunk_by(belong).collect()
}
