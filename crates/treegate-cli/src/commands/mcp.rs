//! `treegate mcp`: a server through which an agent isolates its own work. It has no way to skip a
//! gate, choose a sandbox or give approval.

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::CallToolResult;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use treegate::{CancelToken, GateReport, Severity, Step, StepContext, Workspace};

use crate::failure::{Done, Failure};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, session: &Session) -> Done {
    let server = Server {
        workspace: session.open()?,
        cancel: session.cancel_token()?,
        steps: Arc::default(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let served = runtime.block_on(async {
        let serving = server.clone();
        let task = tokio::spawn(async move {
            Some(serving.serve(rmcp::transport::stdio()).await.ok()?.waiting().await.is_ok())
        });
        while !task.is_finished() && !server.cancel.is_cancelled() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        server.cancel.is_cancelled() || task.await.ok().flatten().is_some()
    });
    // However the client went, each open step is saved to its ref as it is dropped.
    server.cancel.cancel();
    let steps = std::mem::take(&mut *lock(&server.steps));
    steps.values().for_each(|step| drop(lock(step).take()));
    runtime.shutdown_background();
    if served {
        Ok(ExitCode::SUCCESS)
    } else {
        Err(Failure::Refused("no MCP client began a session on standard input".into()))
    }
}

/// Empty once the step has ended. It is locked for as long as a call works on it.
type OpenStep = Arc<Mutex<Option<StepContext>>>;

#[derive(Clone)]
struct Server {
    workspace: Workspace,
    cancel: CancelToken,
    steps: Arc<Mutex<HashMap<String, OpenStep>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Begin {
    /// A short name for the change, such as "fix-parser".
    name: String,
    /// The commit message, where changes land as commits.
    message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Which {
    /// The id that begin_step returned.
    run: String,
}

#[tool_router]
impl Server {
    #[tool(
        description = "Get a worktree of your own with the user's current files. Make every edit under the returned path, then call submit_step."
    )]
    async fn begin_step(
        &self,
        Parameters(Begin { name, message }): Parameters<Begin>,
    ) -> CallToolResult {
        self.call(move |server| {
            let step = message
                .into_iter()
                .fold(Step::new(name).cancel_token(server.cancel.clone()), Step::message);
            let context = server.workspace.begin(&step)?;
            let (run, path) = (
                context.run_id().to_string(),
                context.worktree_path().to_string_lossy().into_owned(),
            );
            lock(&server.steps).insert(run.clone(), Arc::new(Mutex::new(Some(context))));
            Ok(CallToolResult::structured(json!({"run": run, "path": path})))
        })
        .await
    }

    #[tool(
        description = "Run the repository's gates on your work so far, without landing it. The step stays open."
    )]
    async fn run_gates(&self, Parameters(Which { run }): Parameters<Which>) -> CallToolResult {
        self.on_step(run, |step| Ok(CallToolResult::structured(verdict(&open(step)?.check()?))))
            .await
    }

    #[tool(
        description = "Gate your work and land it. If a gate fails, the step stays open: mend the work and submit again. Once it has landed, stop using the path."
    )]
    async fn submit_step(
        &self,
        Parameters(Which { run }): Parameters<Which>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.on_step(run, move |step| {
            // Submitting does not repeat the gates that pass here on the same tree.
            let checked = verdict(&open(step)?.check()?);
            if checked["passed"] == false || request.ct.is_cancelled() {
                return Ok(CallToolResult::structured_error(checked));
            }
            Ok(CallToolResult::structured(json!(step.take().map(StepContext::submit).transpose()?)))
        })
        .await
    }

    #[tool(
        description = "End a step without landing it. Its work is saved to a git ref. Stop using the path afterwards."
    )]
    async fn abandon_step(&self, Parameters(Which { run }): Parameters<Which>) -> CallToolResult {
        self.on_step(run, |step| {
            open(step)?;
            Ok(CallToolResult::structured(json!(
                step.take().map(StepContext::release).transpose()?
            )))
        })
        .await
    }

    #[tool(
        description = "Read the report of any run, by its id or as \"last\": its outcome, changes and gates."
    )]
    async fn read_run(&self, Parameters(Which { run }): Parameters<Which>) -> CallToolResult {
        self.call(move |server| Ok(CallToolResult::structured(json!(server.workspace.show(&run)?))))
            .await
    }
}

#[tool_handler(
    name = "treegate",
    instructions = "Work in isolation: begin_step, edit the files under its path, then submit_step. Only changes that pass the gates reach the user's checkout."
)]
impl ServerHandler for Server {}

type Answer = Result<CallToolResult, Failure>;

impl Server {
    /// The library blocks, so each call gets a thread.
    async fn call(&self, work: impl FnOnce(&Self) -> Answer + Send + 'static) -> CallToolResult {
        let server = self.clone();
        let answer = tokio::task::spawn_blocking(move || work(&server)).await;
        answer
            .unwrap_or_else(|panic| Err(Failure::Refused(panic.to_string())))
            .unwrap_or_else(|failure| CallToolResult::structured_error(failure.document()))
    }

    async fn on_step(
        &self,
        run: String,
        work: impl FnOnce(&mut Option<StepContext>) -> Answer + Send + 'static,
    ) -> CallToolResult {
        let step = lock(&self.steps).get(&run).cloned().unwrap_or_default();
        self.call(move |_| work(&mut lock(&step))).await
    }
}

fn open(step: &mut Option<StepContext>) -> Result<&mut StepContext, Failure> {
    step.as_mut()
        .ok_or_else(|| Failure::Usage("no step with that id is open; call begin_step".into()))
}

fn verdict(gates: &[GateReport]) -> Value {
    json!({"passed": !gates.iter().any(|gate| gate.failed() && gate.severity == Severity::Error), "gates": gates})
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
