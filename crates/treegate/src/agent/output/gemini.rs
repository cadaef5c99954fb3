//! The events of `gemini --output-format stream-json`.

use serde_json::Value;

use super::{SUMMARY_LIMIT, Said, Transcript, text};

pub(super) fn read(transcript: &mut Transcript, event: &Value) -> Vec<Said> {
    let kind = text(&event["type"]);
    // The model's words come in pieces.
    if kind == "message" {
        if event["role"] == "assistant" && transcript.pending.len() < 64 * SUMMARY_LIMIT {
            transcript.pending += text(&event["content"]);
        }
        return Vec::new();
    }
    let words = std::mem::take(&mut transcript.pending);
    let mut said = Vec::from_iter(transcript.says(&words));
    match kind {
        "init" => transcript.note_conversation(&event["session_id"]),
        "tool_use" => said.push(transcript.uses(text(&event["tool_name"]), &event["parameters"])),
        "error" => said.push(Said::Action(text(&event["message"]).into())),
        "result" => {
            transcript.usage.tokens = event["stats"]["total_tokens"].as_u64().filter(|it| *it > 0);
            transcript.failure =
                (event["status"] == "error").then(|| text(&event["error"]["message"]).into());
            said.extend(transcript.failure.clone().map(Said::Aside));
        }
        _ => {}
    }
    said
}
