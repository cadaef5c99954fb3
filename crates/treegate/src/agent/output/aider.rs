//! What Aider prints, with its record of the model's messages among that unless it is told to
//! keep that elsewhere. It has no events. It exits with 0 however its work has gone.

use super::calls::{Outcome, Purpose};
use super::{ANSWER_LIMIT, Failure, Progress, Said, Transcript};
use crate::request::Usage;

/// Each line of that record begins with one of these words.
const RECORD: &[&str] = &["SYSTEM", "USER", "ASSISTANT", "TO", "-------"];

/// What is known of that record, and what stands in for it.
#[derive(Default)]
pub(super) struct Record {
    is_printed: bool,
    last_line: String,
    /// The last line that was printed before the count of tokens.
    pub end_of_answer: String,
}

pub(super) fn read<'a>(transcript: &mut Transcript, line: &'a str) -> Option<Said<'a>> {
    let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
    if RECORD.contains(&first) {
        if line.starts_with("TO LLM ") {
            transcript.progress = Progress::Begun;
        } else if first == "ASSISTANT" && transcript.pending.len() < ANSWER_LIMIT {
            transcript.pending.extend([rest, "\n"]);
        }
        return None;
    } else if line.starts_with("LLM RESPONSE ") {
        // What was sent to the model has its earlier answers.
        transcript.pending.clear();
        transcript.aider.is_printed = true;
        return None;
    }
    match first {
        // This line follows each answer, so any earlier error has been overcome.
        "Tokens:" => {
            let answer = std::mem::take(&mut transcript.pending);
            let said = transcript.says(&prose(&answer));
            let is_silent = transcript.aider.is_printed && answer.trim().is_empty();
            transcript.failure = is_silent.then_some(Failure::Silent);
            transcript.aider.end_of_answer = std::mem::take(&mut transcript.aider.last_line);
            transcript.has_answered = true;
            transcript.progress = Progress::Ended;
            transcript.usage = transcript.usage.plus(usage(line));
            if said.is_some() {
                return said;
            }
        }
        "Cost:" => transcript.usage = transcript.usage.plus(usage(line)),
        _ if first.starts_with("litellm.") && first.ends_with(':') => {
            transcript.failure = Some(Failure::Error(line.into()));
            return Some(Said::Action(line.into()));
        }
        "Only" if rest.contains("reflections allowed") => return gives_up(transcript, line),
        "Model" if rest.ends_with("has hit a token limit!") => return gives_up(transcript, line),
        // It would go on to wait for a login in the browser.
        _ if line.starts_with("No LLM model was specified") && !transcript.has_answered => {
            transcript.failure = Some(Failure::Error(line.into()));
            transcript.is_stuck = true;
        }
        _ if !line.is_empty() => line.clone_into(&mut transcript.aider.last_line),
        _ => {}
    }
    let skipped = || {
        let rest = line.strip_prefix("Skipping edits to ")?;
        Some(rest.strip_suffix(" that matches gitignore spec.").unwrap_or(rest))
    };
    let not_created = || line.strip_prefix("Unable to create ")?.strip_suffix(", skipping edits.");
    let not_applied = || line.strip_prefix("Did not apply edit to ")?.strip_suffix(" (--dry-run)");
    let (path, outcome) = match line.strip_prefix("Applied edit to ") {
        Some(path) => (path, Outcome::Done),
        None => match not_created().or_else(not_applied).or_else(skipped) {
            Some(path) => (path, Outcome::Refused(line.into())),
            None => return Some(Said::Aside(line.into())),
        },
    };
    let label = format!("edit {path}");
    transcript.calls.add(Purpose::edit(path, &transcript.root), &label, outcome);
    Some(Said::Action(label))
}

fn gives_up(transcript: &mut Transcript, line: &str) -> Option<Said<'static>> {
    transcript.failure = Some(Failure::GaveUp(line.into()));
    Some(Said::Action(line.into()))
}

/// An answer without its edits, each of which is a file's name and then a fenced block.
fn prose(answer: &str) -> String {
    let mut kept = Vec::<&str>::new();
    let mut is_inside = false;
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
