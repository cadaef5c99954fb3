//! The events of `claude --output-format stream-json`, and the messages for `--input-format=stream-json`.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use super::calls::Outcome;
use super::{Failure, Progress, Said, Transcript, Trouble, text};

/// Returns the id by which Claude Code confirms the message, once the model has it.
pub(super) fn send(transcript: &mut Transcript, text: &str) -> String {
    let id = uuid::Uuid::new_v4().to_string();
    transcript
        .line
        .send(&json!({"type": "user", "uuid": id, "message": {"role": "user", "content": text}}));
    id
}

pub(super) fn read(transcript: &mut Transcript, event: &Value) -> Vec<Said<'static>> {
    transcript.note_conversation(&event["session_id"]);
    let blocks = event["message"]["content"].as_array().into_iter().flatten();
    match (text(&event["type"]), text(&event["subtype"])) {
        ("system", "init") if transcript.progress == Progress::Unknown => {
            transcript.progress = Progress::Begun;
        }
        // Claude Code puts its own error messages in the model's mouth.
        ("assistant", _) if event["message"]["model"] == "<synthetic>" => {
            transcript.cause = cause(text(&event["error"]));
        }
        ("assistant", _) => {
            transcript.cause = None;
            let read = |block: &Value| match text(&block["type"]) {
                "tool_use" => {
                    Some(transcript.uses(&block["id"], text(&block["name"]), &block["input"]))
                }
                _ => transcript.says(text(&block["text"])),
            };
            return blocks.filter_map(read).collect();
        }
        ("user", _) if event["isReplay"] == true => {
            let sent = &transcript.line.interjections;
            if let Some((_, prompts)) = sent.iter().find(|(id, _)| event["uuid"] == **id) {
                transcript.prompts_had = transcript.prompts_had.max(Some(*prompts));
                transcript.conclusion = None;
                transcript.progress = Progress::Begun;
                return vec![Said::Action("take your message".into())];
            }
        }
        ("rate_limit_event", _) => {
            let limit = &event["rate_limit_info"];
            let seconds = limit["resetsAt"].as_u64().filter(|_| limit["status"] == "rejected");
            transcript.reset =
                seconds.and_then(|it| UNIX_EPOCH.checked_add(Duration::from_secs(it)));
        }
        ("user", _) => {
            for block in blocks.filter(|it| it["type"] == "tool_result") {
                note_tool_result(transcript, block);
            }
        }
        ("system", "api_retry") => {
            let line = format!("wait to ask the model again ({})", text(&event["error"]));
            return vec![Said::Action(line)];
        }
        ("result", _) => {
            // It still works through the messages that it has.
            transcript.line.is_open = false;
            note_usage(transcript, event);
            return note_result(transcript, event).into_iter().collect();
        }
        _ => {}
    }
    Vec::new()
}

fn cause(code: &str) -> Option<Trouble> {
    match code {
        "server_error" | "overloaded" => Some(Trouble::Busy),
        "rate_limit" | "billing_error" => Some(Trouble::RateLimit),
        "cloud_credential_error" => Some(Trouble::NoCloudLogin),
        "authentication_failed" | "oauth_org_not_allowed" => Some(Trouble::LoginRefused),
        _ => None,
    }
}

/// Only the result says which of the failed calls were denied. A tool that a setting has taken away
/// is not among those.
fn note_tool_result(transcript: &mut Transcript, block: &Value) {
    let id = text(&block["tool_use_id"]);
    let words = text(&block["content"]);
    let outcome = match block["is_error"] == true {
        true if words.contains("No such tool available") && transcript.calls.acts(id) => {
            Outcome::Refused(words.replace("<tool_use_error>", "").replace("</tool_use_error>", ""))
        }
        true => Outcome::Failed(words.chars().take(500).collect()),
        false => Outcome::Done,
    };
    transcript.calls.end(id, outcome);
}

fn note_usage(transcript: &mut Transcript, event: &Value) {
    let models = event["modelUsage"].as_object().into_iter().flat_map(|it| it.values());
    let kinds = ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
    let counts = models.flat_map(|model| kinds.map(|kind| model[kind].as_u64())).flatten();
    transcript.usage.tokens = counts.reduce(u64::saturating_add);
    transcript.usage.cost =
        event["total_cost_usd"].as_f64().filter(|_| transcript.usage.tokens.is_some());
}

/// There is a further result for each piece of background work that ends after the task.
fn note_result(transcript: &mut Transcript, event: &Value) -> Option<Said<'static>> {
    transcript.progress = Progress::Ended;
    for denial in event["permission_denials"].as_array().into_iter().flatten() {
        let id = text(&denial["tool_use_id"]);
        if !transcript.calls.has(id) {
            transcript.note_call(id, text(&denial["tool_name"]), &denial["tool_input"]);
        }
        transcript.calls.refuse(id);
    }
    let errors = event["errors"].as_array().into_iter().flatten().map(text);
    let mut words = errors.chain(event["result"].as_str()).collect::<Vec<_>>().join("\n");
    let reset = transcript.reset.and_then(|it| jiff::Timestamp::try_from(it).ok());
    words.extend(
        reset
            .filter(|_| event["is_error"] == true)
            .map(|it| format!(" (usage limit resets at {it})")),
    );
    let stopped = |reason: &str| format!("it stopped early ({reason})\n{words}");
    let failure = match (event["terminal_reason"].as_str(), text(&event["stop_reason"])) {
        _ if event["subtype"] == "error_max_budget_usd" => Failure::OverBudget,
        _ if event["is_error"] == true => {
            Failure::Error(match event["api_error_status"].as_u64() {
                Some(status) => format!("{words} (status {status})"),
                None if words.is_empty() => text(&event["subtype"]).to_owned(),
                None => words.clone(),
            })
        }
        (Some(reason), _) if reason != "completed" => Failure::GaveUp(stopped(reason)),
        (_, reason @ ("max_tokens" | "refusal")) => Failure::GaveUp(stopped(reason)),
        _ if event["num_turns"] == 0 && !transcript.has_answered => {
            Failure::GaveUp(format!("the model never got the message\n{words}"))
        }
        _ => {
            transcript.failure = None;
            transcript.says(&words);
            if !transcript.answer.is_empty() {
                transcript.conclusion.get_or_insert_with(|| transcript.answer.clone());
            }
            return None;
        }
    };
    transcript.failure = Some(failure);
    Some(Said::Aside(words.into()))
}
