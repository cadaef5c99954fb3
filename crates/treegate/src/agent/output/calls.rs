//! An agent's tool calls, and how each has ended.

use std::path::{Path, PathBuf};

use super::refusals::{Refusal, Refusals};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Purpose {
    /// A change to this file of the project, from its root. It is empty if the agent does not say which.
    Edit(PathBuf),
    Run,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    Done,
    /// It was let through, and has failed with these words.
    Failed(String),
    /// It was refused, with these words.
    Refused(String),
}

#[derive(Clone)]
struct Call {
    id: String,
    purpose: Purpose,
    /// What the user was shown of it.
    label: String,
    outcome: Option<Outcome>,
}

#[derive(Clone, Default)]
pub(crate) struct Calls {
    all: Vec<Call>,
}

impl Purpose {
    /// An edit outside the project's `root` is no part of the work.
    pub fn edit(path: &str, root: &Path) -> Self {
        let path = root.join(path);
        path.strip_prefix(root).map_or(Self::Other, |it| Self::Edit(it.to_owned()))
    }
}

impl Calls {
    pub(super) fn begin(&mut self, id: &str, purpose: Purpose, label: &str) {
        let label = label.lines().next().unwrap_or_default().chars().take(200).collect();
        self.all.push(Call { id: id.to_owned(), purpose, label, outcome: None });
    }

    pub(super) fn end(&mut self, id: &str, outcome: Outcome) {
        if let Some(call) = self.all.iter_mut().rfind(|it| it.id == id) {
            call.outcome = Some(outcome);
        }
    }

    /// For a call that had seemed merely to fail.
    pub fn refuse(&mut self, id: &str) {
        if let Some(call) = self.all.iter_mut().rfind(|it| it.id == id) {
            let words = match call.outcome.take() {
                Some(Outcome::Failed(words) | Outcome::Refused(words)) => words,
                _ => String::new(),
            };
            call.outcome = Some(Outcome::Refused(words));
        }
    }

    /// For a call of which the agent tells only when it has ended.
    pub(super) fn add(&mut self, purpose: Purpose, label: &str, outcome: Outcome) {
        self.begin("", purpose, label);
        self.end("", outcome);
    }

    pub fn has(&self, id: &str) -> bool {
        self.all.iter().any(|it| it.id == id)
    }

    /// Whether the call `id` edits or runs something.
    pub fn acts(&self, id: &str) -> bool {
        self.all.iter().rfind(|it| it.id == id).is_some_and(|it| it.purpose != Purpose::Other)
    }

    /// Adds the calls of a `later` start of the agent.
    pub fn append(&mut self, later: &mut Self) {
        self.all.append(&mut later.all);
    }

    /// An agent that goes on to edit has found its way round a call that changes nothing. So has one
    /// that is not confined round a command, since it is meant to be refused most of those.
    pub fn refusals(&self, is_confined: bool) -> Refusals {
        let refusal = |(at, call): (usize, &Call)| {
            let Some(Outcome::Refused(reason)) = &call.outcome else { return None };
            let is_detour =
                call.purpose == Purpose::Other || !is_confined && call.purpose == Purpose::Run;
            let overcomes =
                |it: &Call| it.repeats(call) || is_detour && matches!(it.purpose, Purpose::Edit(_));
            let is_overcome = self.all[at..].iter().any(|it| it.is_done() && overcomes(it));
            Some(Refusal { label: call.label.clone(), reason: reason.clone(), is_overcome })
        };
        let edits = || self.all.iter().filter(|it| matches!(it.purpose, Purpose::Edit(_)));
        let is_refused = |it: &Call| matches!(it.outcome, Some(Outcome::Refused(_)));
        Refusals {
            all: self.all.iter().enumerate().filter_map(refusal).collect(),
            bar_all_edits: edits().any(is_refused) && !edits().any(Call::is_done),
        }
    }
}

impl Call {
    fn is_done(&self) -> bool {
        self.outcome == Some(Outcome::Done)
    }

    /// Only edits are compared, since a label is too short to tell two commands apart.
    fn repeats(&self, earlier: &Self) -> bool {
        matches!(self.purpose, Purpose::Edit(_)) && self.purpose == earlier.purpose
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_settle_a_refusal_only_if_the_edit_is_made_later_or_none_is() {
        // A call that was refused begins with `!`.
        for (calls, verdict) in [
            ("a run", "fine"),
            ("!a /root/a", "fine"),
            ("!a", "failed"),
            ("!a run !b", "failed"),
            ("a !b", "ask"),
            ("a !a", "ask"),
            ("!a b run", "ask"),
            ("!/tmp/x", "ask"),
            ("a !run", "ask"),
            ("a !run run", "ask"),
            ("read !run", "ask"),
            ("!run a", "ask"),
            ("!read a", "fine"),
            ("a !read", "ask"),
            ("unconfined !run a", "fine"),
            ("unconfined a !run", "ask"),
        ] {
            let mut all = Calls::default();
            for call in calls.split(' ') {
                let purpose = match call.trim_start_matches('!') {
                    "run" => Purpose::Run,
                    "read" | "unconfined" => Purpose::Other,
                    path => Purpose::edit(path, "/root".as_ref()),
                };
                let is_refused = call.starts_with('!');
                all.add(
                    purpose,
                    call,
                    if is_refused { Outcome::Refused("no".into()) } else { Outcome::Done },
                );
            }
            let refusals = all.refusals(!calls.contains("unconfined"));
            let found = match (refusals.certain_failure(), refusals.question()) {
                (Some(_), _) => "failed",
                (None, Some(_)) => "ask",
                (None, None) => "fine",
            };
            assert_eq!(found, verdict, "{calls}");
            assert_eq!(refusals.warning().is_some(), calls.contains('!'));
        }
    }
}
