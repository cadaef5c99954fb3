//! The tests inside a file of Rust: items under `#[cfg(test)]` or `#[test]`, and the examples in documentation.

use std::collections::BTreeMap;
use std::ops::Range;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use super::moves::Inventory;
use super::splice::{Section, Splice};

/// Modules that are nested more deeply are not looked into.
const MAX_DEPTH: usize = 32;

/// The words that begin an item, of which the next word is the name.
const KEYWORDS: [&str; 10] =
    ["const", "enum", "fn", "macro_rules", "mod", "static", "struct", "trait", "type", "union"];

#[derive(Default)]
pub(super) struct Source {
    tests: Vec<Section>,
    documentation: Vec<Section>,
    /// Where each module or `impl` ends.
    ends: BTreeMap<String, usize>,
    pub inventory: Inventory,
    /// True if it begins with `#![cfg(test)]`.
    pub is_all_tests: bool,
}

struct Item {
    attributes: Vec<(Range<usize>, Group)>,
    tokens: Vec<TokenTree>,
}

impl Source {
    /// It is empty for a text that is no Rust.
    pub fn read(text: &str) -> Self {
        let mut source = Self::default();
        if let Ok(tokens) = text.parse() {
            source.ends.insert(String::new(), text.len());
            source.read_scope("", tokens, 0);
        }
        source
    }

    /// For a file that has nothing but tests and what serves them.
    pub fn inventory_of_tests(text: &str) -> Inventory {
        let mut source = Self::default();
        for item in
            items(text.parse().unwrap_or_default()).iter().filter(|it| !it.tokens.is_empty())
        {
            source.note_contents(item, 0);
        }
        source.inventory
    }

    /// Whether it has `#[cfg(test)] mod NAME;`.
    pub fn declares_tests(&self, module: &str) -> bool {
        self.tests.iter().any(|it| it.name.strip_prefix("mod ") == Some(module))
    }

    fn read_scope(&mut self, scope: &str, tokens: TokenStream, depth: usize) {
        for item in items(tokens) {
            let name = item.name();
            let section = |range| Section { scope: scope.into(), name: name.clone(), range };
            if item.tokens.is_empty() {
                self.is_all_tests |= depth == 0 && item.is_for_tests();
            } else if item.is_for_tests() {
                self.tests.push(section(item.range()));
                self.note_contents(&item, depth);
                continue;
            }
            if !scope
                .rsplit('/')
                .next()
                .is_some_and(|it| it.starts_with("impl ") || it.starts_with("trait "))
            {
                self.inventory.definitions.extend(item.defined_names());
            }
            self.documentation.extend(item.documentation().map(section));
            if let Some(body) = item.body().filter(|_| depth < MAX_DEPTH) {
                let inner = format!("{scope}/{name}");
                self.ends.insert(inner.clone(), body.span_close().byte_range().start);
                self.read_scope(&inner, body.stream(), depth + 1);
            }
        }
    }

    fn note_contents(&mut self, item: &Item, depth: usize) {
        let name = item.name();
        let attributes = item.attributes.iter().map(|it| it.1.to_string());
        let text = attributes
            .chain(item.tokens.iter().map(ToString::to_string))
            .collect::<Vec<_>>()
            .join(" ");
        match item.body().filter(|_| name.starts_with("mod ") && depth < MAX_DEPTH) {
            Some(body) => {
                items(body.stream()).iter().for_each(|it| self.note_contents(it, depth + 1))
            }
            None if item.is_test_function() => {
                let own = name.trim_start_matches("fn ").to_owned();
                self.inventory.tests.push((own, text.replacen(&name, "fn", 1)));
            }
            None => {
                self.inventory.definitions.extend(item.defined_names());
                let is_helper = !name.starts_with("use ") && !name.starts_with("mod ");
                self.inventory.helpers.extend(is_helper.then_some(text));
            }
        }
    }
}

/// The `new` text with the tests of the `old` one.
pub(super) fn put_back([old, new]: [&str; 2], [was, is]: [&Source; 2]) -> String {
    let mut splice = Splice::new(old, new);
    splice.put_back([&was.tests, &is.tests], |scope| is.ends.get(scope).copied());
    splice.put_back_common([&was.documentation, &is.documentation], |old, new| {
        let now = examples(new);
        !examples(old).iter().all(|it| now.contains(it))
    });
    splice.finish()
}

/// Each block of code in a documentation comment, with the words after its opening fence.
fn examples(comment: &str) -> Vec<&str> {
    comment.split("```").skip(1).step_by(2).collect()
}

/// The attributes of the scope itself, such as `#![deny(..)]`, make an item with no tokens.
fn items(tokens: TokenStream) -> Vec<Item> {
    let is_mark =
        |token: &TokenTree, mark| matches!(token, TokenTree::Punct(it) if it.as_char() == mark);
    let empty = || Item { attributes: Vec::new(), tokens: Vec::new() };
    let mut own = empty();
    let mut all = Vec::new();
    let mut item = empty();
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        if item.tokens.is_empty() && is_mark(&token, '#') {
            let is_inner = tokens.next_if(|it| is_mark(it, '!')).is_some();
            if let Some(TokenTree::Group(group)) = tokens.next() {
                let range = token.span().byte_range().start..group.span().byte_range().end;
                if is_inner { &mut own } else { &mut item }.attributes.push((range, group));
            }
            continue;
        }
        let is_block = matches!(&token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace);
        let goes_on =
            |next: &TokenTree| matches!(next, TokenTree::Punct(it) if it.as_char() != '#');
        let is_last = is_mark(&token, ';') || is_block && !tokens.peek().is_some_and(goes_on);
        item.tokens.push(token);
        if is_last {
            all.push(std::mem::replace(&mut item, empty()));
        }
    }
    all.extend((!own.attributes.is_empty()).then_some(own));
    all
}

impl Item {
    /// Such as `fn add`. An item that has no name, as an `impl` or a `use`, is known by all that stands before its body.
    fn name(&self) -> String {
        let head = &self.tokens[..self.tokens.len().saturating_sub(1)];
        let words: Vec<_> = head.iter().map(ToString::to_string).filter(|it| it != "!").collect();
        let is_keyword = |word: &String| KEYWORDS.contains(&word.as_str());
        match words.iter().position(|it| is_keyword(it) || it == "impl" || it == "use") {
            Some(start) if !is_keyword(&words[start]) => words[start..].join(" "),
            _ => {
                let named = words.windows(2).find(|it| is_keyword(&it[0]) && !is_keyword(&it[1]));
                named.unwrap_or(&words).join(" ")
            }
        }
    }

    /// Its own name, or those that it gives with `as`. A module's does not count, since tests move with modules.
    fn defined_names(&self) -> Vec<String> {
        let name = self.name();
        let words: Vec<_> = name
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .filter(|it| !it.is_empty())
            .collect();
        match words[..] {
            ["use", ..] => {
                words.windows(2).filter(|it| it[0] == "as").map(|it| it[1].to_owned()).collect()
            }
            [keyword, own] if keyword != "mod" && keyword != "impl" => vec![own.to_owned()],
            _ => Vec::new(),
        }
    }

    fn range(&self) -> Range<usize> {
        let of_tokens = self.tokens.iter().map(|it| it.span().byte_range());
        whole(self.attributes.iter().map(|it| it.0.clone()).chain(of_tokens)).unwrap_or_default()
    }

    fn documentation(&self) -> Option<Range<usize>> {
        let comments = self.attributes.iter().filter(|it| path_of(&it.1) == "doc");
        whole(comments.map(|it| it.0.clone()))
    }

    /// What it holds, if that is more items.
    fn body(&self) -> Option<&Group> {
        let name = self.name();
        let holds_items = ["mod ", "impl ", "trait "].iter().any(|it| name.starts_with(it));
        match self.tokens.last() {
            Some(TokenTree::Group(body)) if holds_items => Some(body),
            _ => None,
        }
    }

    /// It knows `#[test]`, `#[tokio::test]`, `#[rstest]` and their like.
    fn is_test_function(&self) -> bool {
        let is_test = |path: String| path.ends_with("test") || path.ends_with("test_case");
        self.attributes.iter().any(|it| is_test(path_of(&it.1)))
    }

    fn is_for_tests(&self) -> bool {
        let is_condition = |it: &&(_, Group)| path_of(&it.1) == "cfg";
        let mut conditions = self.attributes.iter().filter(is_condition);
        // Such a macro would take the place of the one that tests rely on.
        let is_assertion = ["assert", "assert_eq", "assert_ne", "panic"]
            .iter()
            .any(|it| self.name().strip_prefix("macro_rules ") == Some(it));
        is_assertion
            || self.is_test_function()
            || conditions.any(|it| asks_for_tests(it.1.stream(), 0))
    }
}

/// Whether a condition has the word `test` outside any `not`.
fn asks_for_tests(condition: TokenStream, depth: usize) -> bool {
    let mut is_negated = false;
    condition.into_iter().any(|token| match token {
        TokenTree::Ident(word) => {
            is_negated = word == "not";
            word == "test"
        }
        TokenTree::Group(inner) => {
            !is_negated && depth < MAX_DEPTH && asks_for_tests(inner.stream(), depth + 1)
        }
        _ => false,
    })
}

/// The name of an attribute, such as `tokio::test`.
fn path_of(attribute: &Group) -> String {
    let is_part = |it: &String| it == ":" || it.chars().all(|it| it.is_alphanumeric() || it == '_');
    attribute.stream().into_iter().map(|it| it.to_string()).take_while(is_part).collect()
}

fn whole(parts: impl Iterator<Item = Range<usize>>) -> Option<Range<usize>> {
    parts.reduce(|all, next| all.start..next.end)
}
