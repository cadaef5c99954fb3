//! The events of `codex exec --json`.

use serde_json::Value;

use super::{Said, Transcript, text};

pub(super) fn read(transcript: &mut Transcript, event: &Value) -> Vec<Said> {
    let item = &event["item"];
    let said = match (text(&event["type"]), text(&item["type"])) {
        ("item.completed", "file_change") => {
            let changes = item["changes"].as_array().into_iter().flatten();
            return changes.map(|it| transcript.does("edit", text(&it["path"]))).collect();
        }
        ("item.started", "command_execution") => {
            Some(transcript.does("run", &without_shell(text(&item["command"]))))
        }
        ("item.started", "mcp_tool_call") => {
            Some(transcript.uses(text(&item["tool"]), &item["arguments"]))
        }
        ("item.completed", "web_search") => Some(transcript.does("search", text(&item["query"]))),
        ("item.completed", "agent_message") => transcript.says(text(&item["text"])),
        ("item.completed", "error") => Some(Said::Aside(text(&item["message"]).into())),
        ("error", _) => Some(Said::Action(text(&event["message"]).into())),
        ("thread.started", _) => {
            transcript.note_conversation(&event["thread_id"]);
            None
        }
        ("turn.completed", _) => {
            let counts = ["input_tokens", "output_tokens"].map(|it| event["usage"][it].as_u64());
            transcript.usage.tokens = counts.into_iter().flatten().reduce(u64::saturating_add);
            transcript.counts_all = true;
            None
        }
        ("turn.failed", _) => {
            transcript.failure = Some(text(&event["error"]["message"]).into());
            None
        }
        _ => None,
    };
    said.into_iter().collect()
}

/// Codex shows every command as `/bin/bash -lc 'LINE'`.
fn without_shell(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([_, option, line]) if option == "-c" || option == "-lc" => line.clone(),
        _ => command.to_owned(),
    }
}
