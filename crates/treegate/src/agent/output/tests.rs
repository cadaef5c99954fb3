use serde_json::json;

use super::*;

fn heard(format: Format, events: &[Value]) -> Transcript {
    let mut transcript = Transcript::new(format, "/project".into());
    for event in events {
        transcript.read(Stream::Output, &event.as_str().map_or(event.to_string(), Into::into));
    }
    transcript
}

fn claude_says(words: &str) -> Value {
    json!({"type": "assistant", "message": {"content": [{"type": "text", "text": words}]}})
}

#[test]
fn the_summary_of_long_text_is_its_last_whole_lines() {
    let lines: Vec<_> = (0..10_000).map(|it| format!("é {it}\0\r\n")).collect();
    let summary_in_pieces_of = |count| {
        let pieces: Vec<_> = lines.chunks(count).map(|it| it.concat().into()).collect();
        heard(Format::Text, &pieces).summary().unwrap()
    };
    let summary = summary_in_pieces_of(1);
    assert!(summary.starts_with("é 8") && summary.ends_with("é 9998\né 9999"));
    assert!([700, 10_000].map(summary_in_pieces_of).iter().all(|it| *it == summary));
}

#[test]
fn a_remark_after_the_task_is_no_summary_unless_it_follows_an_edit() {
    let result = json!({"type": "result"});
    let call = json!({"type": "tool_use", "name": "Edit", "input": {"file_path": "a"}});
    let edit = json!({"type": "assistant", "message": {"content": [call]}});
    let mut events =
        vec![claude_says("Add a"), result.clone(), claude_says("It passed."), result.clone()];
    assert_eq!(heard(Format::Claude, &events).summary().unwrap(), "Add a");
    events.extend([edit, claude_says("Add a and b"), result]);
    assert_eq!(heard(Format::Claude, &events).summary().unwrap(), "Add a and b");
}

#[test]
fn an_agent_that_stops_short_has_failed_though_it_exits_with_0() {
    let gave_up = |words: &str| Some(Failure::GaveUp(words.into()));
    let says = json!({"type": "message", "role": "assistant", "content": "Done"});
    let blocked = json!({"type": "error", "severity": "warning", "message": "blocked"});
    let success = json!({"type": "result", "status": "success"});
    let stopped =
        json!({"type": "tool_result", "error": {"type": "stop_execution", "message": "hook"}});
    let edit = json!({"type": "item.completed", "item": {"type": "file_change", "changes": [{"path": "a"}]}});
    let call = json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "Edit"}]}});
    let filtered = "stream disconnected before completion: Incomplete response returned, reason: content_filter";
    let begun = json!({"type": "thread.started"});
    for (format, events, failure) in [
        (Format::Gemini, json!([says, blocked, success]), gave_up("blocked")),
        (Format::Gemini, json!([blocked, says, success]), None),
        (
            Format::Gemini,
            json!([says, blocked, {"type": "result", "status": "error"}]),
            Some(Failure::Error("blocked".into())),
        ),
        (Format::Gemini, json!([says, stopped, success]), gave_up("hook")),
        (Format::Gemini, json!([says, {"type": "tool_use"}, success]), Some(Failure::Silent)),
        (Format::Codex, json!([begun]), Some(Failure::Silent)),
        (Format::Codex, json!([begun, edit, {"type": "turn.completed"}]), Some(Failure::Silent)),
        (
            Format::Codex,
            json!([{"type": "turn.failed", "error": {"message": filtered}}]),
            gave_up(filtered),
        ),
        (
            Format::Claude,
            json!([claude_says("First"), call, claude_says(""), {"type": "result", "result": ""}]),
            Some(Failure::Silent),
        ),
        (Format::Aider, json!(["LLM RESPONSE now", "Tokens: 1 sent"]), Some(Failure::Silent)),
        // Its record is kept elsewhere.
        (Format::Aider, json!(["Done", "Tokens: 1 sent", "Applied edit to a"]), None),
        (Format::Codex, json!([begun, {"type": "turn.completed"}]), Some(Failure::Silent)),
        (
            Format::Claude,
            json!([claude_says("x"), {"type": "result", "terminal_reason": "hook_stopped"}]),
            gave_up("it stopped early (hook_stopped)\n"),
        ),
        (
            Format::Aider,
            json!(["TO LLM now", "Traceback (most recent call last):"]),
            Some(Failure::Silent),
        ),
        // The model's own words are printed before the count of tokens.
        (
            Format::Aider,
            json!(["ASSISTANT x", "Only 3 reflections allowed, stopping.", "Tokens: 1 sent"]),
            None,
        ),
    ] {
        assert_eq!(heard(format, events.as_array().unwrap()).failure(false), failure, "{events}");
    }
}

#[test]
fn an_edit_that_was_not_made_is_a_refusal() {
    let patch =
        json!({"type": "file_change", "changes": [{"path": "/project/a"}], "status": "failed"});
    for (format, event) in [
        (Format::Codex, json!({"type": "item.completed", "item": patch})),
        (Format::Aider, json!("Skipping edits to a that matches gitignore spec.")),
        (Format::Aider, json!("Skipping edits to a")),
    ] {
        let failure = heard(format, &[event]).calls.refusals(true).certain_failure();
        let start = "it was not allowed to edit a\n";
        assert!(matches!(failure, Some(Failure::GaveUp(words)) if words.starts_with(start)));
    }
}

#[test]
fn aiders_last_words_are_known_without_its_record() {
    let lines = ["Aider v1", "", "COMPLETE", "", "Tokens: 1 sent", "Bye"].map(Value::from);
    assert_eq!(heard(Format::Aider, &lines).last_words(), "COMPLETE");
}
