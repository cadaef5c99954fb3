//! Shortening long output while keeping its beginning and its end.

/// How many bytes of output a report or an error carries.
pub(crate) const OUTPUT_LIMIT: usize = 2000;

/// Shortens `text` to at most `limit` bytes: about 40% from its head and 60% from its tail, cut
/// between characters, round a marker that counts the bytes left out. A limit too small for the
/// marker keeps the tail alone.
///
/// ```
/// let short = treegate::truncate_output(&"x".repeat(5000), 2000);
/// assert!(short.len() <= 2000);
/// assert!(short.contains("bytes omitted"));
/// ```
pub fn truncate_output(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    excerpt(text.as_bytes(), text.as_bytes(), text.len() as u64, limit)
}

/// As [`truncate_output`], for a stream of `total` bytes of which only both ends are at hand.
pub(crate) fn excerpt(head: &[u8], tail: &[u8], total: u64, limit: usize) -> String {
    use bstr::ByteSlice;

    let marker = |omitted: u64| format!("\n[... {omitted} bytes omitted ...]\n");
    let Some(room) = limit.checked_sub(marker(total).len()) else {
        return take(tail.char_indices().rev(), limit).0.into_iter().rev().collect();
    };
    let (start, start_bytes) = take(head.char_indices(), room * 2 / 5);
    let (end, end_bytes) = take(tail.char_indices().rev(), room - room * 2 / 5);
    let marker = marker(total.saturating_sub(start_bytes + end_bytes));
    start.into_iter().chain(marker.chars()).chain(end.into_iter().rev()).collect()
}

/// The characters that fit in `room` bytes of text, and how many source bytes they stand for.
fn take(chars: impl Iterator<Item = (usize, usize, char)>, mut room: usize) -> (Vec<char>, u64) {
    let mut kept = Vec::new();
    let mut source_bytes = 0;
    for (start, end, c) in chars {
        let Some(left) = room.checked_sub(c.len_utf8()) else { break };
        room = left;
        kept.push(c);
        source_bytes += (end - start) as u64;
    }
    (kept, source_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_both_ends_and_counts_the_rest_within_the_limit() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let length = rng.usize(..3000);
            let text: String =
                (0..length).map(|_| ['a', 'é', '語', '🦀'][rng.usize(..4)]).collect();
            let limit = rng.usize(..2500);
            let short = truncate_output(&text, limit);
            assert!(short.len() <= limit);
            let Some((head, rest)) = short.split_once("\n[... ") else {
                assert!(short == text || (limit < 40 && text.ends_with(&short)));
                continue;
            };
            let (omitted, tail) = rest.split_once(" bytes omitted ...]\n").unwrap();
            assert!(text.starts_with(head) && text.ends_with(tail));
            assert_eq!(head.len() + omitted.parse::<usize>().unwrap() + tail.len(), text.len());
            assert!((head.len() * 3).abs_diff(tail.len() * 2) < 20);
        }
    }
}
