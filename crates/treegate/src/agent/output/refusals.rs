//! Deciding whether refused tool calls have kept an agent from its task.
//!
//! The calls alone seldom tell: a refused `git commit` is harmless, and a refused code generator is
//! not. So the agent is asked, unless it has plainly found other ways, or could make no edit.

use super::Failure;

const COMPLETE: &str = "COMPLETE";
const INCOMPLETE: &str = "INCOMPLETE";
/// A message names no more calls than this.
const MAX_NAMED: usize = 10;

pub(super) struct Refusal {
    /// What the user was shown of the call.
    pub label: String,
    pub reason: String,
    /// True if the later calls show that the agent has found another way.
    pub is_overcome: bool,
}

/// The refused calls of one attempt.
pub(crate) struct Refusals {
    pub(super) all: Vec<Refusal>,
    /// True if the agent was refused an edit, and has made none.
    pub(super) bar_all_edits: bool,
}

impl Refusals {
    /// The failure that they are, whatever the agent says.
    pub fn certain_failure(&self) -> Option<Failure> {
        self.bar_all_edits.then(|| Failure::GaveUp(self.describe()))
    }

    /// What to ask the agent, if they leave it open whether it has finished.
    pub fn question(&self) -> Option<String> {
        self.standing().next()?;
        let calls = list(self.standing().map(|it| format!("- {}", it.label)), "\n");
        Some(format!(
            "These tool calls were refused:\n{calls}\n\nIs the task fully done in spite of that? It need not be \
            committed or pushed, and treegate runs the gates itself. Use no tool and change nothing now. If it is \
            done, answer with the one word {COMPLETE}. If any part of it is missing, answer {INCOMPLETE} and say which.\n"
        ))
    }

    /// The failure that they are, unless the agent's `answer` to the question plainly says otherwise.
    pub fn failure_after(&self, answer: &str) -> Option<Failure> {
        let is_the_word = |line: &str| {
            line.trim_matches([' ', '.', '!', '*', '`', '"']).eq_ignore_ascii_case(COMPLETE)
        };
        let mut lines = answer.trim().lines();
        let mut ends = [lines.next(), lines.next_back()].into_iter().flatten();
        if ends.any(is_the_word) && !answer.to_uppercase().contains(INCOMPLETE) {
            return None;
        }
        let calls = self.describe();
        Some(Failure::GaveUp(format!(
            "{calls}\nAsked whether its task is complete, it said: {answer}"
        )))
    }

    /// For a run that they have not failed.
    pub fn warning(&self) -> Option<String> {
        let calls = list(self.all.iter().map(|it| format!("`{}`", it.label)), ", ");
        (!self.all.is_empty()).then(|| format!("the agent was refused these calls: {calls}"))
    }

    fn describe(&self) -> String {
        let line = |it: &Refusal| format!("it was not allowed to {}\n{}", it.label, it.reason);
        list(self.standing().map(line), "\n")
    }

    fn standing(&self) -> impl Iterator<Item = &Refusal> {
        self.all.iter().filter(|it| !it.is_overcome)
    }
}

fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    let mut seen = std::collections::HashSet::new();
    let mut items: Vec<_> = items.filter(|it| seen.insert(it.clone())).collect();
    if items.len() > MAX_NAMED {
        let more = items.split_off(MAX_NAMED).len();
        items.push(format!("and {more} more"));
    }
    items.join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_counts() {
        let refusals = Refusals { all: Vec::new(), bar_all_edits: false };
        for (answer, is_yes) in [
            ("COMPLETE", true),
            ("**Complete.**\n\nOnly the commit is left.", true),
            ("I had no need of it.\nCOMPLETE\n", true),
            ("INCOMPLETE", false),
            ("NOT COMPLETE", false),
            ("COMPLETE, except for the parser", false),
            ("COMPLETE\nWell, the parser is incomplete.", false),
            ("COMPLETE?", false),
            ("", false),
        ] {
            assert_eq!(refusals.failure_after(answer).is_none(), is_yes, "{answer}");
        }
    }
}
