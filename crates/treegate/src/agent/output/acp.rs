//! The client's side of the Agent Client Protocol, for one turn: it begins or resumes a session, and sends one prompt.
//!
//! Treegate offers the agent no files and no terminals, and refuses every request for them. So whatever the
//! agent does, its own process does, inside its sandbox.

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES, CLIENT_METHOD_NAMES, CancelNotification, ContentBlock, Error, ErrorCode,
    Implementation, InitializeRequest, InitializeResponse, JsonRpcMessage, LoadSessionRequest,
    NewSessionRequest, NewSessionResponse, Notification, PermissionOptionKind, PromptRequest,
    PromptResponse, Request, RequestId, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, Response, ResumeSessionRequest, SelectedPermissionOutcome,
    SessionId, SessionNotification, StopReason,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::acp_updates::{self, Tools};
use super::{Failure, Progress, Said, Transcript, Trouble};
use crate::request::ConversationId;

/// With this request, which is no part of the protocol, Qwen Code asks for new messages between two tool calls.
const NEW_MESSAGES: &str = "craft/drainMidTurnQueue";

#[derive(Default)]
pub(super) struct Client {
    /// What is being asked for.
    awaited: Step,
    /// The requests that have no answer yet, each with the number of prompts that the agent has once it answers.
    open: Vec<(RequestId, Option<usize>)>,
    sent: i64,
    /// The messages that the agent may come for in mid-turn, and the number of prompts that it then has.
    waiting: (Vec<String>, usize),
    session: Option<SessionId>,
    is_cancelling: bool,
    pub tools: Tools,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    Initialize,
    Session,
    Prompt,
}

pub(super) fn begin(transcript: &mut Transcript) {
    let treegate = Implementation::new("treegate", env!("CARGO_PKG_VERSION"));
    let hello = InitializeRequest::new(ProtocolVersion::V1).client_info(treegate);
    transcript.progress = Progress::Begun;
    ask(transcript, Step::Initialize, AGENT_METHOD_NAMES.initialize, hello);
}

impl Client {
    pub fn is_in_turn(&self) -> bool {
        self.awaited == Step::Prompt && !self.is_cancelling
    }
}

/// The protocol itself has no way to add to a turn. If the agent has none either, the message is not confirmed.
pub(super) fn interject(transcript: &mut Transcript, message: &str, prompts: usize) {
    match transcript
        .acp
        .session
        .clone()
        .filter(|_| transcript.line.errand.takes_overlapping_prompts)
    {
        Some(session) => {
            prompt(transcript, session, message.into());
            transcript.acp.open.last_mut().into_iter().for_each(|it| it.1 = Some(prompts));
        }
        None => {
            transcript.acp.waiting.0.push(message.into());
            transcript.acp.waiting.1 = prompts;
        }
    }
}

fn prompt(transcript: &mut Transcript, session: SessionId, text: String) {
    let prompt = PromptRequest::new(session, vec![ContentBlock::from(text)]);
    ask(transcript, Step::Prompt, AGENT_METHOD_NAMES.session_prompt, prompt);
}

/// Returns false if no turn is under way.
pub(super) fn cancel(transcript: &mut Transcript) -> bool {
    let client = &mut transcript.acp;
    let is_at_work = client.awaited == Step::Prompt && transcript.line.is_open;
    let Some(session) = client.session.clone().filter(|_| is_at_work) else { return false };
    if !std::mem::replace(&mut client.is_cancelling, true) {
        let method = AGENT_METHOD_NAMES.session_cancel.into();
        let params = Some(CancelNotification::new(session));
        transcript.line.send(&JsonRpcMessage::wrap(Notification { method, params }));
    }
    true
}

pub(super) fn read(transcript: &mut Transcript, message: &Value) -> Vec<Said<'static>> {
    let params = &message["params"];
    let id = message.get("id").and_then(|it| RequestId::deserialize(it).ok());
    match (message["method"].as_str(), id) {
        (Some(method), Some(id)) => return answer(transcript, id, method, params),
        // Before the prompt, an agent repeats the conversation so far.
        (Some(method), None)
            if method == CLIENT_METHOD_NAMES.session_update
                && transcript.acp.awaited == Step::Prompt =>
        {
            if let Ok(news) = SessionNotification::deserialize(params) {
                return acp_updates::read(transcript, news.update);
            }
        }
        // This is the answer to a request that the agent could not read.
        (None, None | Some(RequestId::Null)) if message["error"].is_object() => {
            transcript.failure.get_or_insert(failure_in(&message["error"]));
            transcript.line.is_open = false;
        }
        (None, Some(id)) if transcript.line.is_open => {
            let open = &mut transcript.acp.open;
            let Some(place) = open.iter().position(|it| it.0 == id) else { return Vec::new() };
            let (_, prompts) = open.remove(place);
            let said = acp_updates::end_of_text(transcript);
            let next = match message.get("error").filter(|it| !it.is_null()) {
                Some(error) => Err(failure_in(error)),
                None => go_on(transcript, &message["result"]),
            };
            match next {
                Ok(()) => transcript.prompts_had = transcript.prompts_had.max(prompts),
                Err(failure) => _ = transcript.failure.get_or_insert(failure),
            }
            transcript.line.is_open =
                transcript.failure.is_none() && !transcript.acp.open.is_empty();
            return said.into_iter().collect();
        }
        _ => {}
    }
    Vec::new()
}

/// Takes the `result` of the awaited request, and makes the next.
fn go_on(transcript: &mut Transcript, result: &Value) -> Result<(), Failure> {
    let wrong = |error| Failure::Error(format!("its answer does not follow the protocol: {error}"));
    match transcript.acp.awaited {
        Step::Initialize => {
            open_session(transcript, InitializeResponse::deserialize(result).map_err(wrong)?)
        }
        Step::Session => {
            let session = match transcript.acp.session.take() {
                Some(resumed) => resumed,
                None => NewSessionResponse::deserialize(result).map_err(wrong)?.session_id,
            };
            transcript.conversation = ConversationId::parse(&session.0);
            transcript.forgets |= transcript.conversation.is_none();
            transcript.acp.session = Some(session.clone());
            let message = std::mem::take(&mut transcript.line.errand.message);
            prompt(transcript, session, message);
            Ok(())
        }
        Step::Prompt => end_turn(transcript, PromptResponse::deserialize(result).map_err(wrong)?),
    }
}

fn open_session(transcript: &mut Transcript, agent: InitializeResponse) -> Result<(), Failure> {
    if agent.protocol_version != ProtocolVersion::V1 {
        let version = agent.protocol_version;
        return Err(Failure::Error(format!(
            "it speaks version {version} of the protocol, and treegate speaks 1"
        )));
    }
    let abilities = agent.agent_capabilities;
    let can_resume = abilities.session_capabilities.resume.is_some();
    transcript.forgets = !can_resume && !abilities.load_session;
    let folder = transcript.line.errand.folder.clone();
    let earlier = transcript.line.errand.resumes.as_ref().map(|it| SessionId::new(it.to_string()));
    transcript.acp.session.clone_from(&earlier);
    let methods = AGENT_METHOD_NAMES;
    match earlier {
        None => ask(transcript, Step::Session, methods.session_new, NewSessionRequest::new(folder)),
        Some(id) if abilities.load_session => {
            ask(
                transcript,
                Step::Session,
                methods.session_load,
                LoadSessionRequest::new(id, folder),
            );
        }
        Some(id) if can_resume => {
            ask(
                transcript,
                Step::Session,
                methods.session_resume,
                ResumeSessionRequest::new(id, folder),
            );
        }
        Some(_) => return Err(Failure::Error("it cannot resume a conversation".into())),
    }
    Ok(())
}

fn end_turn(transcript: &mut Transcript, response: PromptResponse) -> Result<(), Failure> {
    transcript.progress = Progress::Ended;
    let reason = match response.stop_reason {
        // Some agents end a turn that was cancelled as they end any other. What they have said tells more.
        StopReason::EndTurn if transcript.is_over_cost_limit() && transcript.answer.is_empty() => {
            return Err(Failure::OverBudget);
        }
        StopReason::EndTurn => {
            transcript.has_answered = true;
            return Ok(());
        }
        StopReason::Cancelled if transcript.is_over_cost_limit() => {
            return Err(Failure::OverBudget);
        }
        StopReason::MaxTokens => "its last answer was cut off by a limit on tokens",
        StopReason::MaxTurnRequests => "it has met its limit on requests",
        StopReason::Refusal => "its model has refused to go on",
        _ => "its turn was cancelled",
    };
    Err(Failure::GaveUp(reason.into()))
}

fn failure_in(error: &Value) -> Failure {
    let Ok(Error { code, message, data, .. }) = Error::deserialize(error) else {
        return Failure::Error(error.to_string());
    };
    let words = data.map_or(message.clone(), |it| format!("{message} {it}"));
    match code {
        ErrorCode::AuthRequired => Failure::Service(Trouble::NoLogin, words),
        _ => Failure::Error(words),
    }
}

/// Answers one of the agent's requests.
fn answer(
    transcript: &mut Transcript,
    id: RequestId,
    method: &str,
    params: &Value,
) -> Vec<Said<'static>> {
    let mut said = Vec::new();
    if method == NEW_MESSAGES {
        let (messages, prompts) = std::mem::take(&mut transcript.acp.waiting);
        transcript.prompts_had =
            transcript.prompts_had.max((!messages.is_empty()).then_some(prompts));
        let result = Ok::<_, Error>(json!({"messages": messages, "hasQueuedPrompt": false}));
        transcript.line.send(&JsonRpcMessage::wrap(Response::new(id, result)));
        return said;
    }
    let result = match RequestPermissionRequest::deserialize(params) {
        _ if method != CLIENT_METHOD_NAMES.session_request_permission => {
            Err(Error::method_not_found())
        }
        Err(_) => Err(Error::invalid_params()),
        Ok(request) => {
            let call = request.tool_call.tool_call_id.clone();
            said = acp_updates::note_call(transcript, request.tool_call.clone(), true);
            let outcome = decide(transcript, request);
            if !transcript.line.errand.is_confined {
                acp_updates::note_refusal(transcript, &call);
            }
            Ok(RequestPermissionResponse::new(outcome))
        }
    };
    transcript.line.send(&JsonRpcMessage::wrap(Response::new(id, result)));
    said
}

/// A choice for this once comes first, since the agent would remember any other in its settings.
fn decide(transcript: &Transcript, request: RequestPermissionRequest) -> RequestPermissionOutcome {
    use PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
    let wanted: &[_] = match transcript.line.errand.is_confined {
        _ if transcript.acp.is_cancelling => &[],
        true => &[AllowOnce, AllowAlways],
        false => &[RejectOnce],
    };
    let chosen = wanted.iter().find_map(|kind| request.options.iter().find(|it| it.kind == *kind));
    chosen.map_or(RequestPermissionOutcome::Cancelled, |it| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(it.option_id.clone()))
    })
}

fn ask(transcript: &mut Transcript, step: Step, method: &str, params: impl Serialize) {
    let client = &mut transcript.acp;
    let id = RequestId::Number(client.sent);
    client.sent += 1;
    client.awaited = step;
    client.open.push((id.clone(), None));
    let request = Request { id, method: method.into(), params: Some(params) };
    transcript.line.send(&JsonRpcMessage::wrap(request));
}
