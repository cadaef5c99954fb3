//! Bytes that arrive in any pieces, kept as numbered lines in bounded memory.

use std::ops::Range;

use bstr::ByteSlice;

use crate::render::decode;

/// A longer line counts as several, so that no line is slow to draw.
const MAX_LINE: usize = 4096;

pub struct Lines {
    bytes: Vec<u8>,
    /// Where each line begins. The last may be empty or unfinished.
    starts: Vec<usize>,
    /// How many lines have been dropped from the beginning.
    dropped: usize,
}

impl Default for Lines {
    fn default() -> Self {
        Self { bytes: Vec::new(), starts: vec![0], dropped: 0 }
    }
}

impl Lines {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        loop {
            let start = self.starts.last().copied().unwrap_or_default();
            let rest = &self.bytes[start..];
            let length = match rest[..rest.len().min(MAX_LINE)].find_byte(b'\n') {
                Some(newline) => newline + 1,
                None if rest.len() <= MAX_LINE => return,
                // It is cut between two characters, and none is longer than four bytes.
                None => (MAX_LINE - 3..=MAX_LINE)
                    .rfind(|at| rest[*at] & 0xc0 != 0x80)
                    .unwrap_or(MAX_LINE),
            };
            self.starts.push(start + length);
        }
    }

    /// Drops the older half if it takes more than `limit` bytes of memory.
    pub fn keep_within(&mut self, limit: usize) {
        if self.bytes.len() + size_of_val(self.starts.as_slice()) > limit {
            let count = self.starts.len() / 2;
            let cut = self.starts[count];
            self.bytes.drain(..cut);
            self.starts.drain(..count);
            self.starts.iter_mut().for_each(|start| *start -= cut);
            self.dropped += count;
        }
    }

    pub fn range(&self) -> Range<usize> {
        let is_last_empty = self.starts.last() == Some(&self.bytes.len());
        self.dropped..self.dropped + self.starts.len() - usize::from(is_last_empty)
    }

    /// With its newline, unless it is unfinished or goes on in the next.
    pub fn get(&self, number: usize) -> String {
        let index = number - self.dropped;
        let end = self.starts.get(index + 1).copied().unwrap_or(self.bytes.len());
        decode(&self.bytes[self.starts[index]..end])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_that_are_kept_are_the_end_of_the_text_however_it_arrives() {
        let mut random = fastrand::Rng::with_seed(1);
        let line = |_| "aé日".repeat([0, 3, 683, 2000][random.usize(..4)]) + "\n";
        let text: String = (0..100).map(line).collect();
        for (piece, limit) in [(7, usize::MAX), (8192, usize::MAX), (1000, 50_000)] {
            let mut lines = Lines::default();
            for piece in text.as_bytes().chunks(piece) {
                lines.push(piece);
                lines.keep_within(limit);
            }
            assert!(lines.range().all(|it| lines.get(it).len() <= MAX_LINE));
            let kept: String = lines.range().map(|it| lines.get(it)).collect();
            assert!(text.ends_with(&kept) && (10_000..=limit).contains(&kept.len()));
            assert_eq!(kept == text, limit == usize::MAX);
        }
    }
}
