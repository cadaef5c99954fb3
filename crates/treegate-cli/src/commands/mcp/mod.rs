//! `treegate mcp`: a server through which an agent isolates its own work. It has no way to skip a
//! gate, choose a sandbox, release a hold or give approval.

mod call;
mod next;
mod runs;

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use call::{Answer, Cancellation, call};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, CancelledNotificationParam, RequestId};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{RoleServer, ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use treegate::{CancelToken, Event, EventKind, GateReport, Severity, Step, StepContext, Workspace};

use crate::failure::{Done, Failure};
use crate::render::Stages;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, session: &Session) -> Done {
    let (stages, doing) = (Stages::new(true), Arc::<Mutex<HashMap<_, _>>>::default());
    let noted = doing.clone();
    let workspace = session.open_with(move |event| {
        stages.show(event);
        note(&mut lock(&noted), event);
    })?;
    let server =
        Server { workspace, cancel: session.cancel_token()?, steps: Arc::default(), doing };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let served = runtime.block_on(async {
        let serving = server.clone();
        let task = tokio::spawn(async move {
            Some(serving.serve(rmcp::transport::stdio()).await.ok()?.waiting().await.is_ok())
        });
        while !task.is_finished() && !server.cancel.is_cancelled() {
            server.end_stopped_steps();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        server.cancel.is_cancelled() || task.await.ok().flatten().is_some()
    });
    // However the client went, each open step is saved to its ref as it is dropped.
    server.cancel.cancel();
    let steps = std::mem::take(&mut *lock(&server.steps));
    steps.values().for_each(|step| drop(lock(&step.context).take()));
    runtime.shutdown_background();
    if served {
        Ok(ExitCode::SUCCESS)
    } else {
        Err(Failure::Refused("no MCP client began a session on standard input".into()))
    }
}

/// Keeps what each live run is doing, for progress messages.
fn note(doing: &mut HashMap<String, String>, event: &Event) {
    let Some(run) = event.run.as_ref().map(ToString::to_string) else { return };
    match &event.kind {
        EventKind::StageStarted { stage, .. } => doing.insert(run, stage.to_string()),
        EventKind::GateStarted { name, .. } => doing.insert(run, format!("gate {name}")),
        EventKind::Finished { .. } => doing.remove(&run),
        _ => None,
    };
}

#[derive(Clone, Default)]
struct OpenStep {
    /// It is empty once the step has ended, and is locked for as long as a call works on it.
    context: Arc<Mutex<Option<StepContext>>>,
    /// This ends the whole run.
    cancel: CancelToken,
    begun_by: Option<RequestId>,
}

impl OpenStep {
    /// Saves its work. The lock is held meanwhile, so that the server does not exit half-way.
    fn end(&self) {
        let context = self.context.clone();
        tokio::task::spawn_blocking(move || drop(lock(&context).take()));
    }
}

#[derive(Clone)]
struct Server {
    workspace: Workspace,
    cancel: CancelToken,
    steps: Arc<Mutex<HashMap<String, OpenStep>>>,
    doing: Arc<Mutex<HashMap<String, String>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Begin {
    /// A short name for the change, such as "fix-parser".
    name: String,
    /// The commit message, where changes land as commits.
    message: Option<String>,
    /// Reject a change to any path but these, in gitignore syntax.
    #[serde(default)]
    allow: Vec<String>,
    /// Reject a change to these paths too.
    #[serde(default)]
    protect: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Continue {
    /// The run to go on from: its id, its step's name, or "last".
    run: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Which {
    /// The id that begin_step returned.
    run: String,
}

#[tool_router(router = step_tools)]
impl Server {
    #[tool(
        description = "Get a worktree of your own with the user's current files. Make every edit under the returned path, then call submit_step. If you are not allowed to write there, ask the user to allow that folder."
    )]
    async fn begin_step(
        &self,
        Parameters(Begin { name, message, allow, protect }): Parameters<Begin>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let step = message.into_iter().fold(Step::new(name).by_agent(true), Step::message);
        let step =
            protect.into_iter().fold(allow.into_iter().fold(step, Step::allow), Step::protect);
        self.open_step(request, |workspace, cancel| workspace.begin(&step.cancel_token(cancel)))
            .await
    }

    #[tool(
        description = "As begin_step, with the work of an earlier run merged onto the user's current files. The returned feedback says why that run did not land, and lists any conflicts to resolve."
    )]
    async fn continue_step(
        &self,
        Parameters(Continue { run }): Parameters<Continue>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.open_step(request, move |workspace, cancel| {
            let earlier = workspace.show_for(&run, treegate::Purpose::Work)?;
            workspace.begin_from(
                earlier.run.as_str(),
                &Step::new(earlier.step.as_str()).by_agent(true).cancel_token(cancel),
            )
        })
        .await
    }

    #[tool(
        description = "Run the repository's gates on your work so far, without landing it. The step stays open."
    )]
    async fn run_gates(
        &self,
        Parameters(Which { run }): Parameters<Which>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.on_step(run, request, |step, _, cancellation| {
            Ok(CallToolResult::structured(verdict(&open(step)?.check_until(&cancellation.token)?)))
        })
        .await
    }

    #[tool(
        description = "Gate your work and land it. If a gate fails, the step stays open: mend the work and submit again. If the outcome is \"held\", the user has to review it. Once it has landed or is held, stop using the path."
    )]
    async fn submit_step(
        &self,
        Parameters(Which { run }): Parameters<Which>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.on_step(run, request, |step, cancel_run, cancellation| {
            // Submitting does not repeat the gates that pass here on the same tree.
            let checked = verdict(&open(step)?.check_until(&cancellation.token)?);
            if checked["passed"] == false || cancellation.token.is_cancelled() {
                return Ok(CallToolResult::structured_error(checked));
            }
            // From here on the worktree is given back, so a cancellation ends the run.
            cancellation.tie(cancel_run);
            let report = step.take().map(StepContext::submit).transpose()?;
            Ok(CallToolResult::structured(json!(report.as_ref().map(next::with_next))))
        })
        .await
    }

    #[tool(
        description = "End a step without landing it. Its work is kept. Stop using the path afterwards."
    )]
    async fn abandon_step(
        &self,
        Parameters(Which { run }): Parameters<Which>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        self.on_step(run, request, |step, _, _| {
            open(step)?;
            let report = step.take().map(StepContext::release).transpose()?;
            Ok(CallToolResult::structured(json!(report.as_ref().map(next::with_next))))
        })
        .await
    }
}

#[tool_handler(
    router = (Self::step_tools() + Self::run_tools()),
    name = "treegate",
    instructions = "Work in isolation: begin_step, edit the files under its path, then submit_step. Only changes that pass the gates reach the user's checkout."
)]
impl ServerHandler for Server {
    /// A cancellation can cross the answer to `begin_step`, which the client then ignores.
    async fn on_cancelled(
        &self,
        cancelled: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        cancelled.request_id.inspect(|id| self.end_step_begun_by(id));
    }
}

impl Server {
    /// `begin` gets the token that is to end the step's run.
    async fn open_step(
        &self,
        request: RequestContext<RoleServer>,
        begin: impl FnOnce(&Workspace, CancelToken) -> treegate::Result<StepContext> + Send + 'static,
    ) -> CallToolResult {
        let server = self.clone();
        let begun_by = Some(request.id.clone());
        let begin = move |cancellation: &Cancellation| {
            let cancel = server.cancel.child();
            cancellation.tie(&cancel);
            let context = begin(&server.workspace, cancel.clone())?;
            let run = context.run_id().to_string();
            let mut answer = json!({"run": run, "path": context.worktree_path().to_string_lossy(), "rules": context.rules()});
            context.feedback().into_iter().for_each(|it| answer["feedback"] = it.into());
            let mut steps = lock(&server.steps);
            // The client will never learn of the step, so nobody else would end it.
            if cancel.is_cancelled() {
                return Err(Failure::Refused("the call was cancelled".into()));
            }
            steps.insert(
                run,
                OpenStep { context: Arc::new(Mutex::new(Some(context))), cancel, begun_by },
            );
            Ok(CallToolResult::structured(answer))
        };
        let id = request.id.clone();
        let cancelled = request.ct.clone();
        let result = call(request, || "getting a worktree ready".into(), begin).await;
        if cancelled.is_cancelled() {
            self.end_step_begun_by(&id);
        }
        result
    }

    /// `treegate stop` waits for this, since an open step has no process that could be ended.
    fn end_stopped_steps(&self) {
        for step in lock(&self.steps).values() {
            if step
                .context
                .try_lock()
                .is_ok_and(|it| it.as_ref().is_some_and(StepContext::is_cancelled))
            {
                step.end();
            }
        }
    }

    /// `work` gets the step, the token that ends its run, and the request's cancellation.
    async fn on_step(
        &self,
        run: String,
        request: RequestContext<RoleServer>,
        work: impl FnOnce(&mut Option<StepContext>, &CancelToken, &Cancellation) -> Answer
        + Send
        + 'static,
    ) -> CallToolResult {
        let step = lock(&self.steps).get(&run).cloned().unwrap_or_default();
        let doing = || lock(&self.doing).get(&run).cloned().unwrap_or_default();
        call(request, doing, move |cancellation| {
            work(&mut lock(&step.context), &step.cancel, cancellation)
        })
        .await
    }

    fn end_step_begun_by(&self, request: &RequestId) {
        let step =
            lock(&self.steps).values().find(|it| it.begun_by.as_ref() == Some(request)).cloned();
        step.inspect(OpenStep::end);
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
