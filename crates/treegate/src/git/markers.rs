//! Conflict markers in a file's text: naming their sides, finding them again, and showing them.

use bstr::ByteSlice;

use crate::ids::RunId;

/// What the markers call the side that the change is merged onto.
pub(super) const CURRENT: &str = "the current version";
const RUN: &str = "run ";

/// What they call the other side.
pub(super) fn label_of(run: &RunId) -> String {
    format!("{RUN}{run}")
}

/// The character that a marker line repeats, and its label.
fn marker(line: &[u8]) -> Option<(u8, &[u8])> {
    let sign = *line.first().filter(|sign| b"<|=>".contains(sign))?;
    let length = line.iter().take_while(|byte| **byte == sign).count();
    let rest = line[length..].trim_ascii_end();
    let label = if rest.is_empty() { rest } else { rest.strip_prefix(b" ")? };
    // Longer rows of `=` underline headings.
    let is_marker = if sign == b'=' { length == 7 && rest.is_empty() } else { length >= 7 };
    is_marker.then_some((sign, label))
}

/// How many lines look like markers, whoever wrote them.
pub(super) fn count_any(text: &[u8]) -> usize {
    text.lines().filter_map(marker).count()
}

/// How many markers have treegate's labels.
pub(super) fn count_labelled(text: &[u8]) -> usize {
    let is_ours = |(sign, label): &(u8, &[u8])| {
        // After a rename, git adds the path.
        let label = label.split_str(":").next().unwrap_or_default();
        let run = || RunId::parse(label.strip_prefix(RUN.as_bytes())?.to_str().ok()?);
        *sign == b'<' && label == CURRENT.as_bytes() || *sign == b'>' && run().is_some()
    };
    text.lines().filter_map(marker).filter(is_ours).count()
}

/// Each stretch from an opening marker to a closing one, with the number of its first line.
pub(super) fn hunks(text: &[u8]) -> Vec<(usize, Vec<&[u8]>)> {
    let (mut hunks, mut open) = (Vec::new(), None::<(usize, Vec<_>)>);
    for (index, line) in text.lines().enumerate() {
        let is = |sign| count_labelled(line) == 1 && line[0] == sign;
        if is(b'<') && open.is_none() {
            open = Some((index + 1, Vec::new()));
        }
        open.iter_mut().for_each(|(_, lines)| lines.push(line));
        hunks.extend(open.take_if(|_| is(b'>')));
    }
    hunks
}
