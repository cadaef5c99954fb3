//! `treegate continue`

use std::ffi::OsString;

use treegate::Prompt;

use super::show::RunArg;
use crate::args::{CommitOptions, GateOptions, LandOptions, WorkerOptions};
use crate::failure::Done;
use crate::prompt::PromptOptions;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    #[command(flatten)]
    prompt: PromptOptions,
    /// The agent that gets the prompt [default: that of RUN, in the same conversation]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The step's name in the history [default: that of RUN]
    #[arg(long, value_name = "STEP", allow_hyphen_values = true)]
    name: Option<String>,
    #[command(flatten)]
    gates: GateOptions,
    #[command(flatten)]
    commit: CommitOptions,
    #[command(flatten)]
    land: LandOptions,
    #[command(flatten)]
    worker: WorkerOptions,
    /// The worker: a program and its arguments [default: that of RUN]
    #[arg(last = true, conflicts_with_all = ["prompt", "file", "agent"])]
    command: Vec<OsString>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let (prompt, session) = match args.prompt.is_given() || args.agent.is_some() {
        true => args.prompt.require(session).map(|(text, it)| (Some(Prompt::new(text)), it))?,
        false => (None, session.clone()),
    };
    let session = &session;
    let prompt = prompt.map(|it| args.agent.into_iter().fold(it, Prompt::agent));
    let workspace = session.approved(session.open()?)?;
    let earlier = workspace.show_for(&args.of.run, treegate::Purpose::Work)?;
    let step = session.step(args.name.as_deref().unwrap_or(earlier.step.as_str()))?;
    let step = args.land.apply(args.commit.apply(args.gates.apply(step)));
    args.worker.run(session, workspace, step, move |workspace, step| match prompt {
        Some(prompt) => workspace.continue_with_prompt(earlier.run.as_str(), step, &prompt),
        None => workspace.continue_run(earlier.run.as_str(), step, args.command),
    })
}
