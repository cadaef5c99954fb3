//! The one message that an agent gets for all the comments.

use super::{Comment, Excerpt};

const INTRODUCTION: &str = "These are comments on lines of the change. Each quotes its lines from the diff: \
`+` is added, `-` is removed, and a space is unchanged. Old lines are numbered as before the change, and new \
lines as after it. If a file has changed since, go by the quoted code.";

/// With no comments, it is the `remark` as it was typed.
pub fn message(remark: &str, comments: &[Comment]) -> String {
    if comments.is_empty() {
        return remark.to_owned();
    }
    let mut parts = Vec::new();
    if !remark.trim().is_empty() {
        parts.push(remark.trim_end().to_owned());
    }
    parts.push(INTRODUCTION.to_owned());
    for (index, Comment { excerpt, draft, .. }) in comments.iter().enumerate() {
        parts.push(format!("## {}. {}", index + 1, place(excerpt)));
        parts.push(fenced(&excerpt.quote.join("\n")));
        parts.push(draft.text.trim_end().to_owned());
    }
    // Git takes a file for text if its first NUL comes late, but a prompt can have none.
    parts.join("\n\n").replace('\0', "\\0")
}

fn place(excerpt: &Excerpt) -> String {
    match &excerpt.old_path {
        Some(old) => format!("{} (was {old}), {}", excerpt.path, excerpt.lines()),
        None => format!("{}, {}", excerpt.path, excerpt.lines()),
    }
}

/// The fence is longer than any row of backticks in the `code`, so that nothing there can close it.
fn fenced(code: &str) -> String {
    let longest = code.split(|it| it != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat((longest + 1).max(3));
    format!("{fence}diff\n{code}\n{fence}")
}
