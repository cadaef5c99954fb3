//! Finding a name in source code, but not as part of a longer one.

fn starts_of<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> + 'a {
    let is_of_a_name = |it: char| it.is_alphanumeric() || it == '_';
    let stands_alone = move |start: &usize| {
        !text[..*start].ends_with(is_of_a_name)
            && !text[start + word.len()..].starts_with(is_of_a_name)
    };
    text.match_indices(word).map(|it| it.0).filter(stands_alone)
}

/// A line that is a comment does not count.
pub(super) fn has_word(text: &str, word: &str) -> bool {
    starts_of(text, word).any(|start| {
        let line = text[..start].rsplit('\n').next().unwrap_or_default().trim_start();
        !line.starts_with("//") && !line.starts_with("# ")
    })
}

pub(super) fn with_word_replaced(text: &str, word: &str, other: &str) -> String {
    let mut result = String::new();
    let mut done = 0;
    for start in starts_of(text, word) {
        result.extend([&text[done..start], other]);
        done = start + word.len();
    }
    result + &text[done..]
}
