//! The end of a text that grows, at a cost in proportion to what is added.

/// It keeps the last whole lines that fit in `LIMIT` bytes, and always the very last one.
#[derive(Default)]
pub(super) struct Tail<const LIMIT: usize>(String);

impl<const LIMIT: usize> Tail<LIMIT> {
    /// Adds one or more whole lines.
    pub fn push(&mut self, lines: &str) {
        let kept = last_lines(lines, LIMIT);
        if kept.len() < lines.len() {
            self.0.clear();
        } else if self.0.len() > 2 * LIMIT {
            self.0 = self.text().to_owned();
        }
        self.0 += kept;
        if !kept.ends_with('\n') {
            self.0.push('\n');
        }
    }

    pub fn text(&self) -> &str {
        last_lines(&self.0, LIMIT)
    }
}

fn last_lines(text: &str, limit: usize) -> &str {
    let Some(cut) = text.len().checked_sub(limit + 1) else { return text };
    let body = &text.as_bytes()[..text.len() - 1];
    let after = body[cut..].iter().position(|it| *it == b'\n').map(|it| cut + it);
    let end_of_dropped = after.or_else(|| body.iter().rposition(|it| *it == b'\n'));
    end_of_dropped.map_or(text, |it| &text[it + 1..])
}
