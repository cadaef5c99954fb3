//! The events of `gemini --output-format stream-json`.
//!
//! Gemini reports success when it stops a loop, meets a limit or is stopped by a hook. So an error
//! stands unless the model answers after it, and the work is done only if there is a last answer.

use serde_json::Value;

use super::calls::Outcome;
use super::{ANSWER_LIMIT, Failure, Progress, Said, Transcript, text};

pub(super) fn read(transcript: &mut Transcript, event: &Value) -> Vec<Said<'static>> {
    let kind = text(&event["type"]);
    // The model's words come in pieces.
    if kind == "message" {
        if event["role"] == "assistant" && transcript.pending.len() < ANSWER_LIMIT {
            transcript.pending += text(&event["content"]);
            transcript.failure = None;
        }
        return Vec::new();
    }
    let words = std::mem::take(&mut transcript.pending);
    let mut said = Vec::from_iter(transcript.says(&words));
    match kind {
        "init" => {
            transcript.note_conversation(&event["session_id"]);
            transcript.progress = Progress::Begun;
        }
        "tool_use" => {
            let tool = text(&event["tool_name"]);
            said.push(transcript.uses(&event["tool_id"], tool, &event["parameters"]));
        }
        "tool_result" => note_tool_result(transcript, event),
        "error" => {
            let message = text(&event["message"]);
            transcript.failure = Some(Failure::GaveUp(message.into()));
            said.push(Said::Action(message.into()));
        }
        "result" => {
            transcript.usage.tokens = event["stats"]["total_tokens"].as_u64().filter(|it| *it > 0);
            transcript.progress = Progress::Ended;
            let message = text(&event["error"]["message"]);
            if !message.is_empty() {
                transcript.failure = Some(Failure::Error(message.into()));
                said.push(Said::Aside(message.to_owned().into()));
            } else if event["status"] == "error" {
                let earlier = match transcript.failure.take() {
                    Some(Failure::GaveUp(words)) => words,
                    _ => String::new(),
                };
                transcript.failure = Some(Failure::Error(earlier));
            }
        }
        _ => {}
    }
    said
}

fn note_tool_result(transcript: &mut Transcript, event: &Value) {
    let id = text(&event["tool_id"]);
    let words = text(&event["error"]["message"]).to_owned();
    let outcome = match text(&event["error"]["type"]) {
        "" => Outcome::Done,
        "stop_execution" => {
            transcript.failure = Some(Failure::GaveUp(words));
            return;
        }
        "policy_violation" => Outcome::Refused(words),
        "tool_not_registered" if transcript.calls.acts(id) => Outcome::Refused(words),
        _ if words.contains("requires user confirmation") => Outcome::Refused(words),
        _ => Outcome::Failed(words),
    };
    transcript.calls.end(id, outcome);
}
