//! What Aider prints, with its record of the model's messages among that. It has no events.

use super::{SUMMARY_LIMIT, Said, Transcript, keep_end};
use crate::history::Usage;

/// Each line of that record begins with one of these words.
const RECORD: &[&str] = &["SYSTEM", "USER", "ASSISTANT", "TO", "-------"];

pub(super) fn read(transcript: &mut Transcript, line: &str) -> Vec<Said> {
    let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
    if RECORD.contains(&first) {
        // What is sent to the model has earlier answers too, but a new answer comes last.
        keep_end(&mut transcript.pending, rest, 64 * SUMMARY_LIMIT);
        return Vec::new();
    } else if line.starts_with("LLM RESPONSE ") {
        transcript.pending.clear();
        return Vec::new();
    }
    match first {
        // This line follows each answer, so any earlier error has been overcome.
        "Tokens:" => {
            let words = prose(&std::mem::take(&mut transcript.pending));
            transcript.says(&words);
            (transcript.failure, transcript.has_answered) = (None, true);
            transcript.usage = transcript.usage.plus(usage(line));
        }
        "Cost:" => transcript.usage = transcript.usage.plus(usage(line)),
        _ if first.starts_with("litellm.") && first.contains("Error") => {
            transcript.failure = Some(line.into());
            return vec![Said::Action(line.into())];
        }
        // It would go on to wait for a login in the browser.
        _ if line.starts_with("No LLM model was specified") && !transcript.has_answered => {
            (transcript.failure, transcript.is_stuck) = (Some(line.into()), true);
        }
        _ => {}
    }
    let edit =
        line.strip_prefix("Applied edit to ").map(|path| Said::Action(format!("edit {path}")));
    vec![edit.unwrap_or(Said::Aside(line.into()))]
}

/// An answer without its edits, each of which is a file's name and then a fenced block.
fn prose(answer: &str) -> String {
    let (mut kept, mut is_inside) = (Vec::<&str>::new(), false);
    for line in answer.lines() {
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
