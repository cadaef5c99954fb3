//! The events of `codex exec --json`.

use serde_json::Value;

use super::calls::{Outcome, Purpose};
use super::{Failure, Progress, Said, Transcript, Trouble, text};

pub(super) fn read(transcript: &mut Transcript, event: &Value) -> Vec<Said<'static>> {
    let item = &event["item"];
    let said = match (text(&event["type"]), text(&item["type"])) {
        ("item.completed", "file_change") => return note_edits(transcript, item),
        ("item.started", "command_execution") => {
            let label = transcript.does("run", &without_shell(text(&item["command"])));
            transcript.calls.begin(text(&item["id"]), Purpose::Run, &label);
            Some(Said::Action(label))
        }
        ("item.started", "mcp_tool_call") => {
            Some(transcript.uses(&item["id"], text(&item["tool"]), &item["arguments"]))
        }
        ("item.completed", "command_execution" | "mcp_tool_call") => {
            let outcome = match text(&item["status"]) {
                "declined" => Outcome::Refused(text(&item["aggregated_output"]).into()),
                _ => Outcome::Done,
            };
            transcript.calls.end(text(&item["id"]), outcome);
            None
        }
        ("item.completed", "web_search") => {
            Some(Said::Action(transcript.does("search", text(&item["query"]))))
        }
        ("item.completed", "agent_message") => transcript.says(text(&item["text"])),
        ("item.completed", "error") => Some(Said::Aside(text(&item["message"]).to_owned().into())),
        ("error", _) => {
            let message = text(&event["message"]);
            // It would wait for ever. A setting turns that off, but a version without it would not start.
            if message.contains("waiting for network") {
                transcript.failure = Some(Failure::Service(Trouble::Busy, message.into()));
                transcript.is_stuck = true;
            }
            Some(Said::Action(message.into()))
        }
        ("thread.started", _) => {
            transcript.note_conversation(&event["thread_id"]);
            transcript.progress = Progress::Begun;
            None
        }
        ("turn.completed", _) => {
            let counts = ["input_tokens", "output_tokens"].map(|it| event["usage"][it].as_u64());
            transcript.usage.tokens = counts.into_iter().flatten().reduce(u64::saturating_add);
            transcript.progress = Progress::Ended;
            None
        }
        ("turn.failed", _) if !transcript.is_stuck => {
            let message = text(&event["error"]["message"]).to_owned();
            // It words an answer that a filter or a limit has cut short as a lost connection.
            let is_cut_short =
                ["Incomplete response", "content_filter"].iter().any(|it| message.contains(it));
            transcript.failure =
                Some(if is_cut_short { Failure::GaveUp(message) } else { Failure::Error(message) });
            None
        }
        _ => None,
    };
    said.into_iter().collect()
}

/// A call that is refused before it begins has no event. Codex only logs it.
pub(super) fn read_complaints(transcript: &mut Transcript, lines: &str) {
    for (_, words) in lines.lines().filter_map(|it| it.split_once("tools::router: error=")) {
        let refused = Outcome::Refused(words.to_owned());
        if words.starts_with("patch rejected") {
            transcript.calls.add(Purpose::Edit(Default::default()), "edit a file", refused);
        } else if ["Rejected(", "approval request failed"].iter().any(|it| words.contains(it)) {
            transcript.calls.add(Purpose::Run, "use a tool", refused);
        }
    }
}

/// A patch that does not fit the file has no event, so one that has failed could not be written.
fn note_edits(transcript: &mut Transcript, item: &Value) -> Vec<Said<'static>> {
    let outcome = match text(&item["status"]) {
        "failed" | "declined" => Outcome::Refused("Codex did not apply the patch.".into()),
        _ => Outcome::Done,
    };
    let mut said = Vec::new();
    for path in item["changes"].as_array().into_iter().flatten().map(|it| text(&it["path"])) {
        let label = transcript.does("edit", path);
        transcript.calls.add(Purpose::edit(path, &transcript.root), &label, outcome.clone());
        said.push(Said::Action(label));
    }
    said
}

/// Codex shows every command as `/bin/bash -lc 'LINE'`.
fn without_shell(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([_, option, line]) if option == "-c" || option == "-lc" => line.clone(),
        _ => command.to_owned(),
    }
}
