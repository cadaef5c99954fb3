//! Noticing a gate that reads only uncommitted changes. The candidate is committed in its slot, so
//! such a gate sees nothing and passes anything.

use crate::config::{Gate, View};

pub(super) fn warning(gate: &Gate) -> Option<String> {
    let line = gate.run.text();
    let commands = line.split(['|', '&', ';', '\n', '(', ')', '`']).map(|command| {
        let words = command.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
        words.filter(|word| *word != "--no-pager").collect::<Vec<_>>()
    });
    let mut commands = commands.filter(|words| !words.is_empty());
    let name = &gate.name;
    // After another command, `git diff` may well be about what that command wrote.
    let first = commands
        .clone()
        .find(|it| !["test", "[", "!", "cd", "set"].contains(&it[0]) || it.contains(&"git"));
    let diff = first.as_deref().and_then(uncommitted_diff);
    if diff == Some(false) {
        return Some(format!(
            "gate `{name}` compares the files with the index, and will never see a difference; give it \
             `view = \"staged\"` and use `git diff HEAD`, or use `git diff \"$TREEGATE_BASE\"`"
        ));
    }
    let is_blind = diff.is_some() || commands.any(|words| is_hook_runner(&words));
    (is_blind && gate.view == View::Committed).then(|| {
        format!(
            "gate `{name}` reads only uncommitted changes, and the change is committed where it runs; \
             give it `view = \"staged\"`, or have it compare with \"$TREEGATE_BASE\""
        )
    })
}

/// For a `git diff` that names no other commit than HEAD: whether it would show staged changes.
fn uncommitted_diff(words: &[&str]) -> Option<bool> {
    let start =
        words.windows(2).position(|it| it == ["git", "diff"] || it == ["git", "diff-index"])?;
    let mut arguments = words[start + 2..].iter().take_while(|word| **word != "--");
    let is_plain =
        |word: &&str| word.starts_with(['-', '>']) && *word != "--no-index" || *word == "HEAD";
    let shows_staged = |word: &&str| ["HEAD", "--cached", "--staged"].contains(word);
    arguments.clone().all(is_plain).then(|| arguments.any(shows_staged))
}

fn is_hook_runner(words: &[&str]) -> bool {
    let runs = |program: &str| words.iter().any(|word| word.rsplit('/').next() == Some(program));
    let names_files = |word: &&str| {
        ["-a", "--all-files", "--files", "--from-ref", "--diff"]
            .contains(&word.split('=').next().unwrap_or(word))
    };
    (runs("lint-staged") || (runs("pre-commit") || runs("prek")) && words.contains(&"run"))
        && !words.iter().any(names_files)
}
