//! The events of `claude --output-format stream-json`.

use serde_json::Value;

use super::{Said, Transcript, text};

pub(super) fn read(transcript: &mut Transcript, event: &Value) -> Vec<Said> {
    transcript.note_conversation(&event["session_id"]);
    match (text(&event["type"]), text(&event["subtype"])) {
        // Claude Code puts its own error messages in the model's mouth.
        ("assistant", _) if event["message"]["model"] == "<synthetic>" => Vec::new(),
        ("assistant", _) => {
            let read = |block: &Value| match text(&block["type"]) {
                "tool_use" => Some(transcript.uses(text(&block["name"]), &block["input"])),
                _ => transcript.says(text(&block["text"])),
            };
            event["message"]["content"].as_array().into_iter().flatten().filter_map(read).collect()
        }
        ("system", "api_retry") => {
            vec![Said::Action(format!("wait to ask the model again ({})", text(&event["error"])))]
        }
        ("result", _) => {
            note_result(transcript, event);
            transcript.failure.clone().map(Said::Aside).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

fn note_result(transcript: &mut Transcript, event: &Value) {
    let models = event["modelUsage"].as_object().into_iter().flat_map(|it| it.values());
    let kinds = ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
    let counts = models.flat_map(|model| kinds.map(|kind| model[kind].as_u64())).flatten();
    transcript.usage.tokens = counts.reduce(u64::saturating_add);
    transcript.usage.cost =
        event["total_cost_usd"].as_f64().filter(|_| transcript.usage.tokens.is_some());
    transcript.counts_all = true;

    let errors = event["errors"].as_array().into_iter().flatten().map(text);
    let words = errors.chain(event["result"].as_str()).collect::<Vec<_>>().join("\n");
    transcript.failure =
        (event["is_error"] == true).then(|| match event["api_error_status"].as_u64() {
            Some(status) => format!("{words} (status {status})"),
            None if words.is_empty() => text(&event["subtype"]).to_owned(),
            None => words,
        });
}
