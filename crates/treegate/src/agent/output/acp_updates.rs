//! What an agent tells of its work by the Agent Client Protocol: its words, its tool calls and its cost.

use std::collections::HashMap;

use agent_client_protocol_schema::v1::{
    ContentBlock, SessionUpdate, ToolCallId, ToolCallStatus, ToolCallUpdate, ToolKind,
};

use super::calls::{Outcome, Purpose};
use super::{ANSWER_LIMIT, Said, Transcript, acp};

/// An agent tells of a call bit by bit, and often names it before it knows what it is on.
pub(super) type Tools = HashMap<ToolCallId, Tool>;

#[derive(Default)]
pub(super) struct Tool {
    kind: ToolKind,
    title: String,
    object: Option<String>,
    is_shown: bool,
    is_refused: bool,
}

pub(super) fn read(transcript: &mut Transcript, update: SessionUpdate) -> Vec<Said<'static>> {
    match update {
        SessionUpdate::AgentMessageChunk(chunk) => {
            if let ContentBlock::Text(piece) = chunk.content
                && transcript.pending.len() < ANSWER_LIMIT
            {
                transcript.has_answered |= !piece.text.is_empty();
                transcript.pending += &piece.text;
            }
            // Qwen Code counts each answer's tokens here.
            let tokens = chunk.meta.and_then(|it| it.get("usage")?["totalTokens"].as_u64());
            transcript.usage.tokens =
                transcript.usage.tokens.into_iter().chain(tokens).reduce(u64::saturating_add);
        }
        SessionUpdate::ToolCall(call) => return note_call(transcript, call.into(), false),
        SessionUpdate::ToolCallUpdate(update) => return note_call(transcript, update, false),
        SessionUpdate::UsageUpdate(usage) => {
            let dollars = usage.cost.filter(|it| it.currency == "USD" && it.amount >= 0.0);
            transcript.usage.cost = dollars.map(|it| it.amount).or(transcript.usage.cost);
            if transcript.is_over_cost_limit() {
                acp::cancel(transcript);
            }
        }
        _ => {}
    }
    Vec::new()
}

/// The words that have come in pieces, now that something else has come.
pub(super) fn end_of_text(transcript: &mut Transcript) -> Option<Said<'static>> {
    let words = std::mem::take(&mut transcript.pending);
    transcript.says(&words)
}

/// The call is shown once it is known what it is on, or has ended, or if it `is_due`.
pub(super) fn note_call(
    transcript: &mut Transcript,
    update: ToolCallUpdate,
    is_due: bool,
) -> Vec<Said<'static>> {
    let ToolCallUpdate { tool_call_id: id, fields, .. } = update;
    let mut tool = transcript.acp.tools.remove(&id).unwrap_or_default();
    tool.kind = fields.kind.unwrap_or(tool.kind);
    tool.title = fields.title.unwrap_or(tool.title);
    let command = fields.raw_input.and_then(|it| it["command"].as_str().map(String::from));
    let place =
        fields.locations.iter().flatten().next().map(|it| it.path.to_string_lossy().into_owned());
    tool.object = command.or(place.filter(|_| tool.kind != ToolKind::Execute)).or(tool.object);
    let outcome = match fields.status {
        Some(ToolCallStatus::Completed) => Some(Outcome::Done),
        Some(ToolCallStatus::Failed) => Some(Outcome::Failed(String::new())),
        _ => None,
    };

    let mut said = Vec::new();
    transcript.has_answered = true;
    let has_begun = fields.status.is_some_and(|it| it != ToolCallStatus::Pending);
    if !tool.is_shown && (is_due || has_begun || tool.object.is_some()) {
        tool.is_shown = true;
        said.extend(end_of_text(transcript));
        let object = tool.object.as_deref().unwrap_or(&tool.title);
        let (verb, purpose) = match tool.kind {
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => (
                "edit",
                Purpose::edit(tool.object.as_deref().unwrap_or_default(), &transcript.root),
            ),
            ToolKind::Execute => ("run", Purpose::Run),
            ToolKind::Read => ("read", Purpose::Other),
            ToolKind::Search => ("search", Purpose::Other),
            _ => ("use", Purpose::Other),
        };
        let label = transcript.does(verb, object);
        transcript.calls.begin(&id.0, purpose, &label);
        said.push(Said::Action(label));
    }
    if let Some(outcome) = outcome.filter(|_| !tool.is_refused) {
        transcript.calls.end(&id.0, outcome);
    }
    transcript.acp.tools.insert(id, tool);
    said
}

pub(super) fn note_refusal(transcript: &mut Transcript, id: &ToolCallId) {
    transcript.acp.tools.entry(id.clone()).or_default().is_refused = true;
    let reason = "It asked for permission, which treegate gives only to a confined agent.";
    transcript.calls.end(&id.0, Outcome::Refused(reason.into()));
}
