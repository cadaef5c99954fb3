//! `treegate init`

use treegate::Workspace;

use crate::failure::Done;
use crate::render::{DIM, WARN, clean, line};
use crate::session::Session;

const THEN: &str = "To give a coding agent a task: treegate do \"PROMPT\"";

#[derive(clap::Args)]
pub struct Args {
    /// Print the JSON Schema of treegate.toml instead, or that of a pipeline's file or of a report
    #[arg(long, value_name = "OF", num_args = 0..=1, default_missing_value = "config", conflicts_with = "claude")]
    schema: Option<Schema>,
    /// Also add treegate's hooks to Claude Code's project settings
    #[arg(long)]
    claude: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Schema {
    Config,
    Pipeline,
    Report,
}

pub fn run(args: Args, session: &Session) -> Done {
    if let Some(schema) = args.schema {
        let schema = match schema {
            Schema::Config => treegate::config_schema(),
            Schema::Pipeline => treegate::pipeline_schema(),
            Schema::Report => treegate::report_schema(),
        };
        return session.print(&schema, || format!("{schema:#}\n"));
    }
    let workspace = session.open()?;
    let settings = args.claude.then(|| super::hook::install(workspace.root())).transpose()?;
    let settings = settings.map(|path| path.to_string_lossy().into_owned());
    let hooks: String =
        settings.iter().map(|path| format!("The hooks are in {}\n", line(path))).collect();
    if args.claude && workspace.root().join("treegate.toml").exists() {
        return session.print(&serde_json::json!({"claude_settings": settings}), || hooks);
    }
    if workspace.root().join("treegate.toml").symlink_metadata().is_ok() {
        return show_additions(&workspace, session);
    }
    let (path, kinds) = workspace.init()?;
    let written: String = clean(&std::fs::read_to_string(&path)?)
        .lines()
        .map(|line| format!("  {DIM}│{DIM:#} {line}\n"))
        .collect();
    let advice = workspace.advice();
    let offers = session.can_ask() && !kinds.is_empty();
    let notes = notes(&advice);
    let next = match kinds.join(", ") {
        found if found.is_empty() => {
            "No test command was recognised, so add your gate to the file.".to_owned()
        }
        found if offers => format!("Found: {found}.\n{THEN}"),
        found => {
            format!(
                "Found: {found}. To try the gates on your files as they are: treegate check\n{THEN}"
            )
        }
    };
    let path = path.to_string_lossy();
    let done = session.print(
        &serde_json::json!({"path": path, "projects": kinds, "claude_settings": settings, "advice": advice}),
        || format!("Wrote {}\n{written}{hooks}{notes}{next}\n", line(&path)),
    )?;
    match offers
        && session
            .ask("Run `treegate check` now, to try the gates on your files as they are?", true)?
    {
        true => super::check::run(Default::default(), session),
        false => Ok(done),
    }
}

/// The tables have no margin, so that they can be pasted.
fn show_additions(workspace: &Workspace, session: &Session) -> Done {
    let additions = workspace.additions()?;
    let advice = workspace.advice();
    let path = workspace.root().join("treegate.toml");
    let text = || match additions.is_empty() {
        true => "treegate.toml exists already, and has all that `init` would write.\n".to_owned(),
        false => format!(
            "treegate.toml exists already, and is left as it is. It lacks these:\n\n{}\n",
            clean(&additions)
        ),
    };
    let json = serde_json::json!({"path": path.to_string_lossy(), "additions": additions, "advice": advice});
    session.print(&json, || text() + &notes(&advice))
}

fn notes(advice: &[String]) -> String {
    advice.iter().map(|it| format!("{WARN}note:{WARN:#} {}\n", clean(it))).collect()
}
