//! The examples in Python's docstrings and documentation, which doctest runs.

use super::splice::{Section, Splice};

const PROMPT: &str = ">>> ";

/// Whether an example of the `old` text is changed or gone in the `new` one.
pub(super) fn has_lost_example(old: &str, new: &str) -> bool {
    let now = examples(new);
    !examples(old).iter().all(|it| now.contains(it))
}

/// The `new` text with the docstrings of the `old` one, wherever an example has changed or gone.
pub(super) fn put_back(old: &str, new: &str) -> String {
    let mut splice = Splice::new(old, new);
    splice.put_back_common([&docstrings(old), &docstrings(new)], has_lost_example);
    splice.finish()
}

/// The lines of each example, with what it is to print.
fn examples(docstring: &str) -> Vec<Vec<&str>> {
    let lines = |example| {
        str::lines(example)
            .map(|it| it.trim_matches([' ', '"', '\'']))
            .take_while(|it| !it.is_empty())
    };
    docstring.split(PROMPT).skip(1).map(|it| lines(it).collect()).collect()
}

/// Every string in three quotes. Each is named after the function or the class that last began before it.
fn docstrings(text: &str) -> Vec<Section> {
    let mut sections = Vec::new();
    let mut name = "";
    let mut done = 0;
    while let Some(line) = text[done..].split_inclusive('\n').next() {
        let code = line.trim_start().trim_start_matches("async ");
        if let Some(rest) = code.strip_prefix("def ").or(code.strip_prefix("class ")) {
            name = rest.split(['(', ':']).next().unwrap_or_default();
        }
        let quotes =
            ["\"\"\"", "'''"].into_iter().filter_map(|it| Some((line.find(it)?, it))).min();
        let range = quotes.filter(|_| !code.starts_with('#')).and_then(|(offset, quotes)| {
            let start = done + offset;
            Some(start..start + 6 + text[start + 3..].find(quotes)?)
        });
        done = range.as_ref().map_or(done + line.len(), |it| it.end);
        sections.extend(range.map(|range| Section {
            scope: String::new(),
            name: name.into(),
            range,
        }));
    }
    sections
}
