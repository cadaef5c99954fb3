//! What Aider prints. It has no events: a few known lines stand among the model's words.

use super::{SUMMARY_LIMIT, Said, Transcript, keep_end};
use crate::history::Usage;

/// How the lines begin in which it tells of its own settings. All before them is its own words too.
const BANNER: &[&str] = &[
    "Aider v",
    "Model: ",
    "Main model: ",
    "Weak model: ",
    "Editor model: ",
    "Git repo: ",
    "Repo-map: ",
    "Restored previous",
    "Analytics have",
    "Note: in-chat",
    "Cur working dir",
    "Git working dir", "Initial repo scan", "Warning: For large repos", "See: https://aider.chat",
];

pub(super) fn read(transcript: &mut Transcript, line: &str) -> Vec<Said> {
    let mut said = vec![Said::Aside(line.into())];
    if line.starts_with("Tokens: ") {
        // This line follows each answer, so any earlier error has been overcome.
        let words = prose(&std::mem::take(&mut transcript.pending));
        transcript.says(&words);
        (transcript.failure, transcript.has_answered) = (None, true);
        transcript.usage = transcript.usage.plus(usage(line));
    } else if line.starts_with("Cost: $") {
        transcript.usage = transcript.usage.plus(usage(line));
    } else if let Some(path) = line.strip_prefix("Applied edit to ") {
        said = vec![Said::Action(format!("edit {path}"))];
    } else if line.starts_with("litellm.") {
        (transcript.failure, transcript.pending) = (Some(line.into()), String::new());
        said = vec![Said::Action(line.into())];
    } else if line.starts_with("No LLM model was specified") && !transcript.has_answered {
        // It would go on to wait for a login in the browser.
        (transcript.failure, transcript.is_stuck) = (Some(line.into()), true);
    } else if !transcript.has_answered && BANNER.iter().any(|start| line.starts_with(start)) {
        transcript.pending.clear();
    } else {
        keep_end(&mut transcript.pending, line, 64 * SUMMARY_LIMIT);
    }
    said
}

/// An answer without its edits, each of which is a file's name and then a fenced block.
fn prose(answer: &str) -> String {
    let (mut kept, mut is_inside) = (Vec::<&str>::new(), false);
    // Before it asks the model again, it names the files that it has added to the chat.
    let is_name = |line: &&str| line.is_empty() || !line.contains(' ') && line.trim_end_matches('.').contains(['.', '/']);
    for line in answer.lines().skip_while(is_name) {
        if line.starts_with("```") {
            kept.pop_if(|name| !is_inside && !name.is_empty() && !name.contains(' '));
            is_inside = !is_inside;
        } else if !(is_inside || line.is_empty() && kept.last() == Some(&"")) {
            kept.push(line);
        }
    }
    kept.join("\n")
}

/// From a line such as "Tokens: 2.3k sent, 10 received. Cost: $0.01 message, $0.02 session."
fn usage(line: &str) -> Usage {
    let words: Vec<_> = line.split(' ').collect();
    let before = |word| words.windows(2).find(|it| it[1].starts_with(word)).map(|it| it[0]);
    let count = |number: &str| match number.strip_suffix('k') {
        Some(thousands) => thousands.parse().ok().map(|it: f64| (it * 1000.0).round() as u64),
        None => number.parse().ok(),
    };
    let counts = ["sent", "received"].into_iter().filter_map(|word| count(before(word)?));
    Usage {
        tokens: counts.reduce(u64::saturating_add),
        cost: before("message").and_then(|it| it.strip_prefix('$')?.parse().ok()),
    }
}
