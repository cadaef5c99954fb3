//! The usual ways in which a shell line says what a failure means.

use brush_parser::ast::{
    AndOr, AndOrList, Command, CommandPrefixOrSuffixItem, CompoundCommand, Pipeline,
};

/// The name of the first command in `pipe`.
pub(super) fn name(pipe: &Pipeline) -> Option<&str> {
    let Command::Simple(simple) = pipe.seq.first()? else { return None };
    Some(&simple.word_or_name.as_ref()?.value)
}

/// Whether `chain` is like `grep -q BAD file && exit 1`, where a failure only means to go on.
pub(super) fn ends_by_leaving(chain: &AndOrList) -> bool {
    let Some(AndOr::And(last)) = chain.additional.last() else { return false };
    matches!(name(last_step(last)), Some("exit" | "return" | "break" | "continue"))
}

/// Whether `pipe` is like `exit 1`, so that the gate fails if it runs.
pub(super) fn gives_up(pipe: &Pipeline) -> bool {
    let last = last_step(pipe);
    let [Command::Simple(simple)] = &last.seq[..] else { return false };
    let is_zero = |it: &CommandPrefixOrSuffixItem| matches!(it, CommandPrefixOrSuffixItem::Word(word) if word.value == "0");
    name(last) == Some("exit") && !simple.suffix.iter().flat_map(|it| &it.0).any(is_zero)
}

/// For a `chain` like `test -e x && rm x`: the first of the commands that run if its tests succeed.
pub(super) fn after_condition(chain: &AndOrList) -> Option<&Pipeline> {
    let is_test = |pipe: &Pipeline| {
        matches!(name(pipe), Some("test" | "[" | "which"))
            || matches!(&pipe.seq[..], [Command::ExtendedTest(..)])
            || asks_for_program(pipe)
    };
    let has_fallback = chain.additional.iter().any(|it| matches!(it, AndOr::Or(_)));
    let first = chain.iter().map(|(_, pipe)| pipe).find(|pipe| !is_test(pipe));
    first.filter(|it| is_test(&chain.first) && !has_fallback && !it.bang)
}

/// What the command `set` with this `text` says about going on after a failure, if anything.
pub(super) fn goes_on(text: &str) -> Option<bool> {
    let words: Vec<_> = text.split_whitespace().take_while(|it| *it != "--").chain([""]).collect();
    let is_about_it = |pair: &&[&str]| {
        pair[0].starts_with(['+', '-'])
            && (pair[0].contains('e') || pair[0].ends_with('o') && pair[1] == "errexit")
    };
    words.windows(2).rfind(is_about_it).map(|pair| pair[0].starts_with('+'))
}

fn asks_for_program(pipe: &Pipeline) -> bool {
    name(pipe) == Some("command") && pipe.to_string().starts_with("command -v")
}

/// `pipe` itself, or the last command in its braces.
fn last_step(pipe: &Pipeline) -> &Pipeline {
    match &pipe.seq[..] {
        [Command::Compound(CompoundCommand::BraceGroup(group), _)] => {
            group.list.0.last().map_or(pipe, |it| last_step(&it.0.first))
        }
        _ => pipe,
    }
}
