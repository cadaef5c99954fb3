//! The private names that a change only renames. The old tests are given the new names, since no user
//! of the code can tell. A public name is part of the behaviour that tests protect.

use std::collections::HashSet;

use super::words::{has_word, with_word_replaced};
use crate::path::RepoPath;

const KEYWORDS: [&str; 9] =
    ["class", "const", "def", "fn", "func", "function", "struct", "type", "var"];

#[derive(Default)]
pub(super) struct Renames(Vec<(String, String)>);

impl Renames {
    pub fn may_be_in(path: &RepoPath) -> bool {
        ["py", "rs", "go", "js", "ts"].contains(&path.extension().unwrap_or_default())
    }

    /// Adds each name whose definition is the same under another, and of which the file has no trace left.
    pub fn find_in(&mut self, path: &RepoPath, [old, new]: [&str; 2]) {
        let [was, is] =
            [old, new].map(|it| private_definitions(it, path.extension().unwrap_or_default()));
        let names =
            |all: &[(&str, String)]| all.iter().map(|it| it.0.to_owned()).collect::<HashSet<_>>();
        let [old_names, new_names] = [names(&was), names(&is)];
        let mut added = is;
        added.retain(|(name, _)| !old_names.contains(*name) && !has_word(old, name));
        for (name, shape) in
            was.into_iter().filter(|it| !new_names.contains(it.0) && !has_word(new, it.0))
        {
            if let Some(index) = added.iter().position(|it| it.1 == shape) {
                self.0.push((name.into(), added.remove(index).0.into()));
            }
        }
    }

    /// The `old` text of a file with the new names. A word that its `new` text still has means something else there.
    pub fn applied_to(&self, [old, new]: [&str; 2]) -> String {
        let renames = self.0.iter().filter(|it| !has_word(new, &it.0));
        renames.fold(old.to_owned(), |text, (was, is)| with_word_replaced(&text, was, is))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Each name, with the rest of the line that defines it.
fn private_definitions<'a>(text: &'a str, extension: &str) -> Vec<(&'a str, String)> {
    let mut previous = "";
    let mut all = Vec::new();
    let mut is_in_list = false;
    for whole in text.lines() {
        let line = whole.trim();
        // Go declares several names in one list, and Python needs no keyword.
        is_in_list = is_in_list && line != ")" || matches!(previous, "var (" | "const (");
        let bare = (is_in_list || whole.starts_with('_') && whole.contains(" = ")).then_some(line);
        // A method of Go's has its receiver before its name.
        let receiver = line.strip_prefix("func (").and_then(|it| it.split_once(") "));
        let after_keyword = || {
            let mut words = line.split(' ').take(5).skip_while(|it| !KEYWORDS.contains(it));
            words.find(|it| !KEYWORDS.contains(it))
        };
        let rest = receiver.map(|it| it.1).or(bare).or_else(after_keyword).unwrap_or_default();
        let name =
            rest.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap_or_default();
        let is_private = match extension {
            "rs" => !line.starts_with("pub ") && !previous.ends_with("test]"),
            "go" => name.starts_with(char::is_lowercase),
            _ => name.starts_with('_') && !name.ends_with("__"),
        };
        if is_private && !name.is_empty() && !line.starts_with(['/', '#']) {
            all.push((name, with_word_replaced(line, name, "")));
        }
        previous = line;
    }
    all
}
