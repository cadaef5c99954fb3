//! Reading an agent's output: what it is doing, and how it ended.

mod acp;
mod acp_updates;
mod aider;
mod calls;
mod claude;
mod codex;
mod gemini;
mod line;
mod refusals;
mod reset;
mod tail;
mod trouble;

use std::path::PathBuf;

use serde_json::Value;

pub(crate) use self::calls::Calls;
use self::calls::Purpose;
pub(crate) use self::line::Errand;
pub(crate) use self::refusals::Refusals;
pub(super) use self::reset::retry_time;
use self::tail::Tail;
pub(crate) use self::trouble::Trouble;
use crate::config::Format;
use crate::process::Stream;
use crate::request::{ConversationId, Usage};

/// A summary has at most so many bytes. Of plain text it is the end.
const SUMMARY_LIMIT: usize = 16 << 10;
/// No more than this is kept of one answer of the model's.
const ANSWER_LIMIT: usize = 1 << 20;

/// What has been learned from the output of one start of an agent.
#[derive(Default)]
pub(crate) struct Transcript {
    format: Format,
    /// The path by which the agent knows the project.
    root: PathBuf,
    pub conversation: Option<ConversationId>,
    pub usage: Usage,
    /// The part of that cost which belongs to other conversations.
    pub cost_of_others: f64,
    /// True if the agent says that it could not resume this conversation.
    pub forgets: bool,
    /// How many prompts it has had, if it has confirmed one that was sent in mid-turn.
    pub prompts_had: Option<usize>,
    /// True once the model has answered.
    pub has_answered: bool,
    /// True if it is now waiting without end, and has to be stopped.
    pub is_stuck: bool,
    progress: Progress,
    /// How the agent says that it has failed. Some exit with 0 all the same.
    failure: Option<Failure>,
    /// The cause of its latest failed request, if the agent has a code for that.
    cause: Option<Trouble>,
    pub calls: Calls,
    /// The latest thing that the model said.
    answer: String,
    /// What it said when it had done its task, if it has only made remarks since.
    conclusion: Option<String>,
    /// An answer that is still coming in pieces.
    pending: String,
    /// When the usage limit that it has met resets, if it says so apart from its error.
    reset: Option<std::time::SystemTime>,
    aider: aider::Record,
    acp: acp::Client,
    line: line::Line,
    /// The end of its standard output, as far as that is plain text.
    printed: Tail<SUMMARY_LIMIT>,
    /// The end of its standard error.
    complaints: Tail<1000>,
}

/// How far the agent says that it has got with its message.
#[derive(Clone, Copy, Default, PartialEq)]
enum Progress {
    #[default]
    Unknown,
    Begun,
    Ended,
}

/// Why an agent has not done its work.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Failure {
    /// Its service is the cause, as these words say.
    Service(Trouble, String),
    /// It has reported this error.
    Error(String),
    /// It has stopped short for this reason: it looped, met a limit, or was refused its tools.
    GaveUp(String),
    /// It has stopped without a last answer, and gives no reason.
    Silent,
    /// It has stopped because the budget is used up.
    OverBudget,
}

/// Something to tell the user. Each has one or more whole lines.
#[derive(Debug, PartialEq)]
pub(crate) enum Said<'a> {
    /// What the agent is doing, in a few words.
    Action(String),
    /// The model's own words.
    Text(String),
    /// What an agent without events has printed.
    Printed(&'a str),
    /// What is only for the log.
    Aside(std::borrow::Cow<'a, str>),
}

impl Transcript {
    pub(super) fn new(format: Format, root: PathBuf) -> Self {
        Self { format, root, ..Self::default() }
    }

    /// Takes one or more whole `lines`.
    pub fn read<'a>(&mut self, stream: Stream, lines: &'a str) -> Vec<Said<'a>> {
        if stream == Stream::Error {
            self.complaints.push(lines);
        }
        let read_event = match (self.format, stream) {
            (Format::Text, Stream::Error) => return vec![Said::Printed(lines)],
            (Format::Text, Stream::Output) => {
                self.printed.push(lines);
                return vec![Said::Printed(lines)];
            }
            (Format::Codex, Stream::Error) => {
                codex::read_complaints(self, lines);
                return vec![Said::Aside(lines.into())];
            }
            (_, Stream::Error) => return vec![Said::Aside(lines.into())],
            (Format::Aider, _) => {
                return lines.lines().filter_map(|it| aider::read(self, it.trim_end())).collect();
            }
            (Format::Claude, _) => claude::read,
            (Format::Codex, _) => codex::read,
            (Format::Gemini, _) => gemini::read,
            (Format::Acp, _) => acp::read,
        };
        let mut said = Vec::new();
        for line in lines.lines() {
            match line.starts_with('{').then(|| serde_json::from_str(line)) {
                Some(Ok(event)) => said.extend(read_event(self, &event)),
                _ => said.push(Said::Aside(line.into())),
            }
        }
        said
    }

    /// What this start has used, in a conversation that had used so much `before`. Most agents give running totals.
    pub fn used(&self, before: Usage) -> Usage {
        match self.format {
            Format::Claude | Format::Codex => self.usage.since(before),
            Format::Acp => Usage {
                tokens: self.usage.tokens,
                ..Usage { tokens: None, ..self.usage }.since(before)
            },
            Format::Text | Format::Gemini | Format::Aider => self.usage,
        }
    }

    pub fn is_over_cost_limit(&self) -> bool {
        let costs = self.usage.cost.zip(self.line.errand.cost_limit);
        self.format == Format::Acp && costs.is_some_and(|(cost, limit)| cost >= limit)
    }

    /// All that a later run would need of it. It changes seldom, and is `None` until the model has answered.
    pub fn standing(&self) -> Option<(Option<ConversationId>, Option<f64>, Option<usize>)> {
        self.has_answered.then(|| (self.conversation.clone(), self.usage.cost, self.prompts_had))
    }

    pub fn note_saved(&mut self, saved: super::saved::Saved) {
        self.has_answered = true;
        self.conversation = Some(saved.id);
        self.usage.cost = saved.cost.into_iter().chain(saved.cost_of_others).reduce(|a, b| a + b);
        self.cost_of_others = saved.cost_of_others.unwrap_or_default();
    }

    /// It can stand in a commit message.
    pub fn summary(&self) -> Option<String> {
        let words = match self.format {
            Format::Text => self.printed.text(),
            _ => self.conclusion.as_ref().unwrap_or(&self.answer),
        };
        let lines: Vec<_> = words.trim().lines().map(str::trim_end).collect();
        let is_text = |it: &char| !it.is_control() || ['\n', '\t'].contains(it);
        let text: String = lines.join("\n").chars().filter(is_text).collect();
        Some(crate::truncate_output(&text, SUMMARY_LIMIT)).filter(|it| !it.is_empty())
    }

    /// Why the agent, which has ended, has not done its work. If its program `has_failed` and nothing
    /// in the output says why, this is `None` too.
    pub fn failure(&self, has_failed: bool) -> Option<Failure> {
        let by_last_lines = || {
            let ends = [self.complaints.text(), self.printed.text()];
            let mut last = ends.into_iter().flat_map(|it| it.trim_end().lines().rev().take(3));
            let read = if self.shows_answers() { trouble::in_output } else { trouble::in_prose };
            last.find_map(|it| Some(Failure::Service(read(it)?, it.into())))
        };
        match &self.failure {
            Some(Failure::Error(words)) if words.trim().is_empty() => {
                by_last_lines().or(self.failure.clone())
            }
            Some(Failure::Error(words)) => {
                // Gemini leaves the status of a failed request to its standard error.
                let logged = || {
                    let end = self.complaints.text().lines().rev().take(3);
                    end.filter(|_| words.starts_with("[API Error")).find_map(trouble::in_output)
                };
                Some(match trouble::in_report(words).or(self.cause).or_else(logged) {
                    Some(trouble) => Failure::Service(trouble, words.clone()),
                    None => Failure::Error(words.clone()),
                })
            }
            Some(failure) => Some(failure.clone()),
            None if has_failed => by_last_lines(),
            None => {
                // An answer of Aider's can be nothing but edits.
                let lacks_answer = self.format != Format::Aider && self.summary().is_none();
                let is_silent = match self.progress {
                    Progress::Unknown => false,
                    Progress::Begun => true,
                    Progress::Ended => lacks_answer,
                };
                is_silent.then_some(Failure::Silent)
            }
        }
    }

    /// Takes a `failure` that the output does not show, unless that shows another.
    pub fn note_failure(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    /// The model's last answer, or as much of its end as can be told from the output.
    pub fn last_words(&self) -> String {
        self.summary().unwrap_or_else(|| self.aider.end_of_answer.clone())
    }

    /// Whether the output tells when the model answers. Plain text does not.
    pub fn shows_answers(&self) -> bool {
        self.format != Format::Text
    }

    fn says(&mut self, text: &str) -> Option<Said<'static>> {
        let text = Some(text.trim()).filter(|it| !it.is_empty())?;
        self.answer = text.to_owned();
        self.has_answered = true;
        Some(Said::Text(text.to_owned()))
    }

    /// The call `id` of a tool, whose `input` says on what.
    fn uses(&mut self, id: &Value, tool: &str, input: &Value) -> Said<'static> {
        let (verb, object) = self.note_call(text(id), tool, input);
        if verb == "edit" {
            self.conclusion = None;
        }
        Said::Action(self.does(verb, object))
    }

    /// Returns what the call does, and on what.
    fn note_call<'a>(&mut self, id: &str, tool: &'a str, input: &'a Value) -> (&'a str, &'a str) {
        let keys =
            ["file_path", "notebook_path", "command", "pattern", "url", "query", "description"];
        let object = keys.iter().find_map(|key| input[key].as_str()).unwrap_or_default();
        let (verb, purpose) = match tool {
            "Write" | "Edit" | "NotebookEdit" | "write_file" | "replace" => {
                ("edit", Purpose::edit(object, &self.root))
            }
            "Bash" | "run_shell_command" => ("run", Purpose::Run),
            "Read" | "read_file" => ("read", Purpose::Other),
            "Grep" | "Glob" | "grep_search" | "glob" => ("search", Purpose::Other),
            other => (other, Purpose::Other),
        };
        let label = if verb == tool { self.label("use", tool) } else { self.label(verb, object) };
        self.calls.begin(id, purpose, &label);
        (verb, object)
    }

    /// Returns what the user is shown of it.
    fn does(&mut self, verb: &str, object: &str) -> String {
        // What it said before was about the work to come.
        self.answer.clear();
        self.has_answered = true;
        self.label(verb, object)
    }

    /// Paths are given from the project's root.
    fn label(&self, verb: &str, object: &str) -> String {
        let object = object.replace(&format!("{}/", self.root.display()), "");
        format!("{verb} {object}").trim_end().to_owned()
    }

    fn note_conversation(&mut self, id: &Value) {
        self.conversation =
            id.as_str().and_then(ConversationId::parse).or(self.conversation.take());
    }
}

/// The text of a JSON value, or nothing.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests;
