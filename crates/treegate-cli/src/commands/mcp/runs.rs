//! The tools with which an agent starts other agents, watches any run, and stops it.

use std::io::{self, Write};
use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::CallToolResult;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use treegate::{CancelToken, Output, TaskState, Wait, Workspace, truncate_output};

use super::Server;
use super::call::{Cancellation, call};
use super::next::with_next;
use crate::detach;
use crate::failure::Failure;

/// An answer has at most so many bytes of a patch or a log, and so many runs of the inbox.
const TEXT_LIMIT: usize = 60_000;
const INBOX_LIMIT: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AnyRun {
    /// A run's id, a step's name, or "last".
    run: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadOutput {
    /// A run's id, a step's name, or "last".
    run: String,
    /// The name of a gate, for its output in place of the worker's.
    gate: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadDiff {
    /// A run's id, a step's name, or "last".
    run: String,
    /// Only these files and folders.
    #[serde(default)]
    paths: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitFor {
    /// The ids of the runs.
    runs: Vec<String>,
    /// Whether the end of one of them is enough.
    #[serde(default)]
    any: bool,
    /// Stop waiting after so many seconds. The runs go on.
    timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StartAgent {
    /// What the agent is to do. It sees none of your conversation.
    prompt: String,
    /// The name of an agent, such as "claude" or "codex". By default it is the user's usual one.
    agent: Option<String>,
    /// A short name for the change.
    name: Option<String>,
    /// A run to go on from, in the same conversation. If it is live, its agent gets the prompt as a message.
    run: Option<String>,
    /// Reject a change to any path but these, in gitignore syntax. It cannot be given with `run`.
    #[serde(default)]
    allow: Vec<String>,
    /// Reject a change to these paths too. It cannot be given with `run`.
    #[serde(default)]
    protect: Vec<String>,
}

#[tool_router(router = run_tools, vis = "pub")]
impl Server {
    #[tool(
        description = "Hand a task to another coding agent, which works in a worktree of its own. Its change lands if it passes the gates. This returns at once, with the run's id for wait_for_runs."
    )]
    async fn start_agent(
        &self,
        Parameters(StartAgent { prompt, agent, name, run, allow, protect }): Parameters<StartAgent>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let workspace = self.workspace.clone();
        let start = move |_: &Cancellation| {
            let mut words = match run {
                Some(_) if !allow.is_empty() || !protect.is_empty() => {
                    return Err(Failure::Usage(
                        "a run keeps its paths; leave out `allow` and `protect`".into(),
                    ));
                }
                Some(run) => vec![
                    "continue".to_owned(),
                    workspace.show_for(&run, treegate::Purpose::Work)?.run.to_string(),
                ],
                None => vec!["do".to_owned()],
            };
            words.extend(agent.map(|it| format!("--agent={it}")));
            words.extend(allow.iter().map(|it| format!("--allow={it}")));
            words.extend(protect.iter().map(|it| format!("--protect={it}")));
            words.extend(name.map(|it| format!("--name={it}")));
            Ok(match detach::start_agent(workspace.root(), &words, &prompt)? {
                (true, report) => CallToolResult::structured(report),
                (false, failure) => CallToolResult::structured_error(failure),
            })
        };
        call(request, || "starting an agent".into(), start).await
    }

    #[tool(
        description = "Read the report of any run, by its id or as \"last\": its outcome, changes and gates."
    )]
    async fn read_run(
        &self,
        Parameters(AnyRun { run }): Parameters<AnyRun>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.ask(request, move |workspace, _| Ok(with_next(&workspace.show(&run)?))).await
    }

    #[tool(
        description = "List the live runs with the files that they are changing, and the latest runs that await a decision."
    )]
    async fn list_runs(&self, request: RequestContext<RoleServer>) -> CallToolResult {
        self.ask(request, |workspace, _| {
            let mut status = workspace.status()?;
            status.inbox.truncate(INBOX_LIMIT);
            let is_listed = |run| status.inbox.iter().any(|it| it.run == run);
            status
                .tasks
                .retain(|it| it.state == TaskState::Running || is_listed(it.report.run.clone()));
            Ok(json!(status))
        })
        .await
    }

    #[tool(
        description = "Read both ends of what a run's worker, or one of its gates, has printed. The run may be live."
    )]
    async fn read_output(
        &self,
        Parameters(ReadOutput { run, gate }): Parameters<ReadOutput>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.ask(request, move |workspace, _| {
            let mut output = Vec::new();
            workspace.output(
                &run,
                &gate.into_iter().fold(Output::default(), Output::gate),
                &mut output,
            )?;
            Ok(json!({"output": truncate_output(&String::from_utf8_lossy(&output), TEXT_LIMIT)}))
        })
        .await
    }

    #[tool(
        description = "Read a run's change as a patch, with a list of its files. The run may be live. If the patch is cut, ask for fewer paths."
    )]
    async fn read_diff(
        &self,
        Parameters(ReadDiff { run, paths }): Parameters<ReadDiff>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.ask(request, move |workspace, _| {
            let change = workspace.change(&run, paths)?;
            let mut patch = Beginning::default();
            change.write_patch(&mut patch)?;
            Ok(json!({"changes": change.files()?, "patch": String::from_utf8_lossy(&patch.kept), "is_cut": patch.is_cut}))
        })
        .await
    }

    #[tool(
        description = "Wait until runs have ended, and get their reports. One that has not ended has the outcome \"running\"."
    )]
    async fn wait_for_runs(
        &self,
        Parameters(WaitFor { runs, any, timeout_seconds }): Parameters<WaitFor>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.ask(request, move |workspace, cancel| {
            let timeout = timeout_seconds.map(|it| Duration::from_secs(it.into()));
            let options = timeout.into_iter().fold(Wait::default().any(any), Wait::timeout);
            let reports = workspace.wait(runs, &options.cancel_token(cancel.clone()))?;
            Ok(json!({"runs": Vec::from_iter(reports.iter().map(with_next))}))
        })
        .await
    }

    #[tool(description = "End a live run. Its work is kept, and continue_step can take it up.")]
    async fn stop_run(
        &self,
        Parameters(AnyRun { run }): Parameters<AnyRun>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.ask(request, move |workspace, cancel| Ok(with_next(&workspace.stop(&run, cancel)?)))
            .await
    }
}

impl Server {
    async fn ask(
        &self,
        request: RequestContext<RoleServer>,
        question: impl FnOnce(&Workspace, &CancelToken) -> treegate::Result<Value> + Send + 'static,
    ) -> CallToolResult {
        let workspace = self.workspace.clone();
        let answer = move |it: &Cancellation| {
            Ok(CallToolResult::structured(question(&workspace, &it.token)?))
        };
        call(request, || "waiting".into(), answer).await
    }
}

/// Keeps the first [`TEXT_LIMIT`] bytes that are written to it.
#[derive(Default)]
struct Beginning {
    kept: Vec<u8>,
    is_cut: bool,
}

impl Write for Beginning {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = TEXT_LIMIT - self.kept.len();
        self.kept.extend(bytes.iter().take(room));
        self.is_cut |= bytes.len() > room;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
