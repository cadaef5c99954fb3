//! `treegate continue`

use std::ffi::OsString;

use treegate::{Prompt, Talk};

use super::show::RunArg;
use crate::args::{CommitOptions, GateOptions, LandOptions, WorkerOptions};
use crate::failure::Done;
use crate::prompt::{AgentOptions, PromptOptions};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    #[command(flatten)]
    prompt: PromptOptions,
    #[command(flatten)]
    conduct: AgentOptions,
    /// The agent that gets the prompt, or that `-i` opens [default: that of RUN, in the same conversation]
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
    #[arg(last = true, conflicts_with_all = ["prompt", "file", "agent", "interactive", "budget"])]
    command: Vec<OsString>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let (sequel, session) = if args.conduct.interactive {
        let talk = session.talk(args.prompt.for_talk(session)?, args.agent)?;
        (Sequel::Talk(talk), session.clone())
    } else if args.prompt.is_given() || args.agent.is_some() {
        let (text, session) = args.prompt.require(session)?;
        (Sequel::Prompt(args.agent.into_iter().fold(Prompt::new(text), Prompt::agent)), session)
    } else {
        (Sequel::Command(args.command), session.clone())
    };
    let session = &session;
    let workspace = session.approved(session.open()?)?;
    let earlier = workspace.show_for(&args.of.run, treegate::Purpose::Work)?;
    let step = session.step(args.name.as_deref().unwrap_or(earlier.step.as_str()))?;
    let step = args.conduct.apply(args.land.apply(args.commit.apply(args.gates.apply(step))));
    args.worker.run(session, workspace, step, move |workspace, step| {
        let run = earlier.run.as_str();
        match sequel {
            Sequel::Talk(talk) => workspace.continue_with_talk(run, step, &talk),
            Sequel::Prompt(prompt) => workspace.continue_with_prompt(&args.of.run, step, &prompt),
            Sequel::Command(command) => workspace.continue_run(run, step, command),
        }
    })
}

/// Who goes on with the work.
enum Sequel {
    Talk(Talk),
    Prompt(Prompt),
    Command(Vec<OsString>),
}
