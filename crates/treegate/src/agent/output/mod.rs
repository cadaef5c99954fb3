//! Reading an agent's output, line by line: what it is doing, and how it ended.

mod aider;
mod claude;
mod codex;
mod gemini;

use std::sync::LazyLock;

use regex::bytes::RegexBuilder;
use serde_json::Value;

use crate::config::Format;
use crate::history::{ConversationId, Usage};
use crate::process::Stream;

/// A summary has at most so many bytes. Of plain text it is the end.
const SUMMARY_LIMIT: usize = 16 << 10;

/// What has been learned from the output of one start of an agent.
#[derive(Default)]
pub(crate) struct Transcript {
    format: Format,
    pub conversation: Option<ConversationId>,
    pub usage: Usage,
    /// True if the usage is that of the whole conversation, and not of this start alone.
    pub counts_all: bool,
    /// True once the model has answered.
    pub has_answered: bool,
    /// How the agent says that it has failed. Some exit with 0 all the same.
    pub failure: Option<String>,
    /// True if it is now waiting for a person, and has to be stopped.
    pub is_stuck: bool,
    /// The latest thing that the model said.
    answer: String,
    /// Text that has not ended yet.
    pending: String,
    /// The end of its standard error.
    complaints: String,
}

/// One thing to tell the user.
#[derive(Debug, PartialEq)]
pub(crate) enum Said {
    /// What the agent is doing, in a few words.
    Action(String),
    /// The model's own words.
    Text(String),
    /// What is only for the log.
    Aside(String),
}

/// A failure that says nothing about the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    Login,
    RateLimit,
}

impl Transcript {
    pub(super) fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    pub fn read(&mut self, stream: Stream, line: &str) -> Vec<Said> {
        let line = line.trim_end();
        if stream == Stream::Error {
            keep_end(&mut self.complaints, line, 1000);
            let said = if self.format == Format::Text { Said::Action } else { Said::Aside };
            return vec![said(line.into())];
        }
        let event = || serde_json::from_str(line).ok().filter(Value::is_object);
        let aside = || vec![Said::Aside(line.into())];
        match self.format {
            Format::Text => {
                keep_end(&mut self.answer, line, SUMMARY_LIMIT);
                vec![Said::Action(line.into())]
            }
            Format::Aider => aider::read(self, line),
            Format::Claude => event().map_or_else(aside, |it| claude::read(self, &it)),
            Format::Codex => event().map_or_else(aside, |it| codex::read(self, &it)),
            Format::Gemini => event().map_or_else(aside, |it| gemini::read(self, &it)),
        }
    }

    /// It can stand in a commit message.
    pub fn summary(&self) -> Option<String> {
        let is_text = |it: &char| !it.is_control() || ['\n', '\t'].contains(it);
        let text: String = self.answer.trim().chars().filter(is_text).collect();
        Some(crate::truncate_output(&text, SUMMARY_LIMIT)).filter(|it| !it.is_empty())
    }

    /// For an agent that has failed: whether its service is the cause, with the words that say so.
    pub fn trouble(&self) -> Option<(Trouble, &str)> {
        let plain = if self.format == Format::Text { &self.answer } else { "" };
        let last = [&self.complaints, plain].into_iter().flat_map(|it| it.lines().rev().take(3));
        self.failure.as_deref().into_iter().chain(last).find_map(|it| Some((trouble_in(it)?, it)))
    }

    /// Whether the output tells when the model answers. Plain text does not.
    pub fn shows_answers(&self) -> bool {
        self.format != Format::Text
    }

    fn says(&mut self, text: &str) -> Option<Said> {
        let text = Some(text.trim()).filter(|it| !it.is_empty())?;
        (self.answer, self.has_answered) = (text.to_owned(), true);
        Some(Said::Text(text.to_owned()))
    }

    /// A call of a tool, whose `input` says on what.
    fn uses(&mut self, tool: &str, input: &Value) -> Said {
        let verb = match tool {
            "Write" | "Edit" | "NotebookEdit" | "write_file" | "replace" => "edit",
            "Read" | "read_file" => "read",
            "Bash" | "run_shell_command" => "run",
            "Grep" | "Glob" | "grep_search" | "glob" => "search",
            other => other,
        };
        let keys =
            ["file_path", "notebook_path", "command", "pattern", "url", "query", "description"];
        self.does(verb, keys.iter().find_map(|key| input[key].as_str()).unwrap_or_default())
    }

    fn does(&mut self, verb: &str, object: &str) -> Said {
        // What it said before was about the work to come.
        (self.answer, self.has_answered) = (String::new(), true);
        Said::Action(format!("{verb} {object}").trim_end().to_owned())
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

/// Adds a line, and drops whole lines from the beginning to stay near the `limit`.
fn keep_end(text: &mut String, line: &str, limit: usize) {
    let last = text.len();
    text.extend([line, "\n"]);
    let excess = text.len().saturating_sub(limit).min(last);
    if let Some(end) = text.bytes().skip(excess.wrapping_sub(1)).position(|it| it == b'\n') {
        text.drain(..excess + end);
    }
}

fn trouble_in(message: &str) -> Option<Trouble> {
    const RATE_LIMIT: &str = r"\b(error|status|code|http)\W{0,3}429\b|rate.?limit|too many requests|usage limit|hit your .{0,20}limit|quota|resource_exhausted|credit balance";
    const LOGIN: &str = r"\b(error|status|code|http)\W{0,3}401\b|unauthori[sz]ed|authenticat|not logged in|/login\b|api.?key|auth method";
    static SIGNS: LazyLock<Vec<(Trouble, regex::bytes::Regex)>> = LazyLock::new(|| {
        let compile = |it| RegexBuilder::new(it).unicode(false).case_insensitive(true).build().ok();
        let signs = [(Trouble::RateLimit, RATE_LIMIT), (Trouble::Login, LOGIN)];
        signs.into_iter().filter_map(|(trouble, it)| Some((trouble, compile(it)?))).collect()
    });
    SIGNS.iter().find(|(_, sign)| sign.is_match(message.as_bytes())).map(|(trouble, _)| *trouble)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_service_is_told_from_failed_work() {
        for (message, trouble) in [
            ("Not logged in · Please run /login", Some(Trouble::Login)),
            ("unexpected status 401 Unauthorized", Some(Trouble::Login)),
            ("API Error: 429 {}", Some(Trouble::RateLimit)),
            ("You've hit your session limit", Some(Trouble::RateLimit)),
            ("the quota of this API key is used up", Some(Trouble::RateLimit)),
            ("parser.rs:401: 429 tests failed", None),
        ] {
            assert_eq!(trouble_in(message), trouble, "{message}");
        }
    }

    #[test]
    fn the_summary_of_long_text_is_its_last_whole_lines() {
        let mut transcript = Transcript::new(Format::Text);
        (0..10_000).for_each(|it| _ = transcript.read(Stream::Output, &format!("é {it}\0\r\n")));
        let summary = transcript.summary().unwrap();
        assert!(summary.starts_with("é 8") && summary.ends_with("é 9998\né 9999"));
    }
}
