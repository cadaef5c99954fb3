//! An agent's tool calls, and whether a refusal has kept it from its work.
//!
//! One refusal is no failure: a rule may keep an agent from one file or command, and the agent may
//! then find another way. It has failed if a refusal still stands when it ends.

use std::path::{Path, PathBuf};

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

struct Call {
    id: String,
    purpose: Purpose,
    /// What the user was shown of it.
    label: String,
    outcome: Option<Outcome>,
}

#[derive(Default)]
pub(super) struct Calls {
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
    pub fn begin(&mut self, id: &str, purpose: Purpose, label: &str) {
        let label = label.lines().next().unwrap_or_default().chars().take(200).collect();
        self.all.push(Call { id: id.to_owned(), purpose, label, outcome: None });
    }

    pub fn end(&mut self, id: &str, outcome: Outcome) {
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
    pub fn add(&mut self, purpose: Purpose, label: &str, outcome: Outcome) {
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

    /// Describes the last refusal that still stands. An agent that `keeps_safeguards` is meant to be
    /// refused most commands, and to do its work by edits.
    pub fn standing_refusal(&self, keeps_safeguards: bool) -> Option<String> {
        let is_edit = |it: &Purpose| matches!(it, Purpose::Edit(_));
        let has_edited = done(&self.all).any(is_edit);
        self.all.iter().enumerate().rev().find_map(|(at, call)| {
            let Some(Outcome::Refused(words)) = &call.outcome else { return None };
            let mut later = done(&self.all[at..]);
            let is_overcome = match &call.purpose {
                Purpose::Edit(path) if path.as_os_str().is_empty() => later.any(is_edit),
                Purpose::Edit(_) => later.any(|it| *it == call.purpose),
                Purpose::Run if !keeps_safeguards => later.any(|it| *it != Purpose::Other),
                Purpose::Run | Purpose::Other => {
                    later.next().is_some() || keeps_safeguards && has_edited
                }
            };
            (!is_overcome).then(|| format!("it was not allowed to {}\n{words}", call.label))
        })
    }
}

/// A command that has failed was run all the same.
fn done(calls: &[Call]) -> impl Iterator<Item = &Purpose> {
    let is_done = |it: &&Call| match it.outcome {
        Some(Outcome::Done) => true,
        Some(Outcome::Failed(_)) => it.purpose == Purpose::Run,
        Some(Outcome::Refused(_)) | None => false,
    };
    calls.iter().filter(is_done).map(|it| &it.purpose)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_stands_until_the_agent_has_found_another_way() {
        // A call that was refused begins with `!`. The verdicts are with and without safeguards.
        for (calls, stands) in [
            ("a !b", [true, true]),
            ("!a b run", [true, true]),
            ("!a /root/a", [false, false]),
            ("!/tmp/x a", [false, false]),
            ("!run", [true, true]),
            ("a !run", [false, true]),
            ("!run read", [false, true]),
            ("!run a", [false, false]),
            ("!read read", [false, false]),
        ] {
            let mut all = Calls::default();
            for call in calls.split(' ') {
                let purpose = match call.trim_start_matches('!') {
                    "run" => Purpose::Run,
                    "read" => Purpose::Other,
                    path => Purpose::edit(path, "/root".as_ref()),
                };
                let is_refused = call.starts_with('!');
                all.add(
                    purpose,
                    call,
                    if is_refused { Outcome::Refused("no".into()) } else { Outcome::Done },
                );
            }
            assert_eq!(
                [true, false].map(|it| all.standing_refusal(it).is_some()),
                stands,
                "{calls}"
            );
        }
    }
}
