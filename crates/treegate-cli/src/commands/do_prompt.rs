//! `treegate do`

use std::sync::Arc;

use treegate::{BestOf, Pick, Prompt, Step};

use super::run::StepOptions;
use crate::args::word;
use crate::detach::detach;
use crate::failure::Done;
use crate::prompt::PromptOptions;
use crate::render::{self, Board};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// The agent: claude, codex, gemini, aider, or one of your own [default: the first that is installed]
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
    step: StepOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    let (text, session) = args.prompt.require(session)?;
    let session = &session;
    let prompt = Prompt::new(text);
    let name = prompt.step_name();
    if args.best_of.is_none() && args.pick.is_none() && args.agent.len() < 2 {
        let workspace = session.approved(session.open()?)?;
        let prompt = args.agent.into_iter().fold(prompt, Prompt::agent);
        let step = args.step.step(session, name.as_str())?;
        return args
            .step
            .worker
            .run(session, workspace, step, move |it, step| it.execute_prompt(step, &prompt));
    }

    let options = BestOf::new(args.best_of.unwrap_or(args.agent.len().max(1)))
        .pick(args.pick.unwrap_or_default());
    let options = args.agent.into_iter().fold(options, BestOf::agent);
    let step = || -> Result<Step, _> {
        args.step.step(session, name.as_str()).map(|it| args.step.worker.apply(it))
    };
    if args.step.worker.detach {
        let workspace = session.approved(session.open()?)?;
        let step = step()?;
        return detach(session, workspace, move |it| it.best_of(&step, &prompt, &options));
    }
    let board = Arc::new(Board::default());
    let workspace = session.approved(session.open_with(move |event| board.show(event))?)?;
    let report = workspace.best_of(&step()?, &prompt, &options)?;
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
