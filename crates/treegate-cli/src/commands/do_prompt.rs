//! `treegate do`

use std::sync::Arc;

use treegate::{BestOf, Pick, Prompt, Step, Workspace};

use super::run::StepOptions;
use crate::args::word;
use crate::detach::detach;
use crate::failure::{Done, Failure};
use crate::prompt::{AgentOptions, PromptOptions};
use crate::render::{self, Board};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// The agent: claude, codex, gemini, aider, opencode, qwen, or one of your own [default: the first that is installed]
    #[arg(long, value_name = "NAME")]
    agent: Vec<String>,
    /// Make N attempts at once, spread over the agents, and land at most one [default: one for each --agent]
    #[arg(long, value_name = "N")]
    best_of: Option<usize>,
    /// Which of the attempts that pass lands [default: smallest]
    #[arg(long, value_name = "RULE", value_parser = word::<Pick>(&["smallest", "first", "none"]))]
    pick: Option<Pick>,
    #[command(flatten)]
    prompt: PromptOptions,
    #[command(flatten)]
    conduct: AgentOptions,
    #[command(flatten)]
    step: StepOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    let is_single = args.best_of.is_none() && args.pick.is_none() && args.agent.len() < 2;
    if args.conduct.interactive {
        return match is_single {
            true => talk(args, session),
            false => Err(Failure::Usage(
                "`-i` opens one agent; leave out `--best-of`, `--pick` and any further `--agent`"
                    .into(),
            )),
        };
    }
    let (text, session) = args.prompt.require(session)?;
    let session = &session;
    let prompt = Prompt::new(text);
    let name = prompt.step_name();
    if is_single {
        let workspace = session.approved(session.open()?)?;
        let prompt = args.agent.into_iter().fold(prompt, Prompt::agent);
        let step = args.conduct.apply(args.step.step(session, &workspace, name.as_str())?);
        return args
            .step
            .worker
            .run(session, workspace, step, move |it, step| it.execute_prompt(step, &prompt));
    }

    let options = BestOf::new(args.best_of.unwrap_or(args.agent.len().max(1)))
        .pick(args.pick.unwrap_or_default());
    let options = args.agent.into_iter().fold(options, BestOf::agent);
    let step = |workspace: &Workspace| -> Result<Step, Failure> {
        let step = args.step.step(session, workspace, name.as_str())?;
        Ok(args.conduct.apply(args.step.worker.apply(step)))
    };
    if args.step.worker.detach {
        let workspace = session.approved(session.open()?)?;
        let step = step(&workspace)?;
        return detach(session, workspace, move |it| it.best_of(&step, &prompt, &options));
    }
    let board = Arc::new(Board::default());
    let workspace = session.approved(session.open_with(move |event| board.show(event))?)?;
    let report = workspace.best_of(&step(&workspace)?, &prompt, &options)?;
    let text = || {
        format!(
            "\n{}\n{}",
            render::comparison(&workspace, &report.attempts),
            render::summary(&report.chosen)
        )
    };
    session.print_outcome(&report, text);
    Ok(session.code_of(&report.chosen).into())
}

fn talk(mut args: Args, session: &Session) -> Done {
    let text = args.prompt.for_talk(session)?;
    let name = text.as_ref().map_or("talk".into(), |it| Prompt::new(it).step_name().to_string());
    let talk = session.talk(text, args.agent.pop())?;
    let workspace = session.approved(session.open()?)?;
    let step = args.step.step(session, &workspace, &name)?;
    args.step.worker.run(session, workspace, step, move |it, step| it.execute_talk(step, &talk))
}
