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

/// Whether a line is a marker as git usually writes them.
fn is_marker(line: &[u8]) -> bool {
    let Some(sign) = line.first().filter(|sign| b"<|=>".contains(sign)) else { return false };
    let length = line.iter().take_while(|byte| *byte == sign).count();
    let rest = line[length..].trim_ascii_end();
    match sign {
        // Longer rows of `=` underline headings.
        b'=' => length == 7 && rest.is_empty(),
        _ => length >= 7 && (rest.is_empty() || rest.starts_with(b" ")),
    }
}

/// Whether a line has one of treegate's labels. That is known even if a formatter has moved the
/// marker, or git was told to make it short.
fn is_labelled(line: &[u8]) -> bool {
    let after = |signs: &str| line.split_once_str(signs).map(|(_, label)| label);
    let is_run = |label: &[u8]| {
        let id =
            label.strip_prefix(RUN.as_bytes())?.split(|it| !it.is_ascii_alphanumeric()).next()?;
        RunId::parse(id.to_str().ok()?)
    };
    after("<< ").is_some_and(|it| it.starts_with(CURRENT.as_bytes()))
        || after(">> ").and_then(is_run).is_some()
}

/// How many lines look like markers, whoever wrote them.
pub(super) fn count_any(text: &[u8]) -> usize {
    text.lines().filter(|line| is_marker(line) || is_labelled(line)).count()
}

/// How many markers have treegate's labels.
pub(super) fn count_labelled(text: &[u8]) -> usize {
    text.lines().filter(|line| is_labelled(line)).count()
}

/// Each stretch from an opening marker to a closing one, with the number of its first line.
pub(super) fn hunks(text: &[u8]) -> Vec<(usize, Vec<&[u8]>)> {
    let mut hunks = Vec::new();
    let mut open = None::<(usize, Vec<_>)>;
    for (index, line) in text.lines().enumerate() {
        let is = |sign| is_labelled(line) && line[0] == sign;
        if is(b'<') && open.is_none() {
            open = Some((index + 1, Vec::new()));
        }
        open.iter_mut().for_each(|(_, lines)| lines.push(line));
        hunks.extend(open.take_if(|_| is(b'>')));
    }
    hunks
}
