//! `treegate hook`: Claude Code's WorktreeCreate, WorktreeRemove and SubagentStop hooks.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use treegate::{Cleanup, IfExists, NewWorktree};

use crate::failure::{Done, Failure};
use crate::session::Session;

const MAX_INPUT_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Which hook; its JSON comes on standard input. `worktree-create` reads `cwd` and `name`, and prints the path of a
    /// worktree for the branch worktree-NAME. `worktree-remove` reads `worktree_path`, acts as `rm`, and exits with 1 if
    /// there is uncommitted work. `subagent-stop` reads `cwd`, `agent_id` and `last_assistant_message`, and commits the
    /// subagent's files or removes an unused worktree
    event: Event,
}

#[derive(Clone, clap::ValueEnum)]
enum Event {
    WorktreeCreate,
    WorktreeRemove,
    SubagentStop,
}

pub fn run(args: Args, session: &Session) -> Done {
    let stops_subagent = matches!(args.event, Event::SubagentStop);
    answer(args, session).map_err(|failure| match failure {
        // Claude Code takes exit 2 from this hook to mean that the subagent must go on.
        failure if stops_subagent => Failure::Refused(failure.message()),
        failure => failure,
    })
}

fn answer(args: Args, session: &Session) -> Done {
    let input: Value =
        serde_json::from_reader(std::io::stdin().take(MAX_INPUT_BYTES)).map_err(|error| {
            Failure::Usage(format!(
                "standard input must be the hook's JSON, of at most 1 MiB: {error}"
            ))
        })?;
    let field = |name: &str| {
        let missing = || Failure::Usage(format!("the hook's JSON has no `{name}`"));
        input[name].as_str().filter(|text| !text.is_empty()).ok_or_else(missing)
    };
    match args.event {
        Event::WorktreeCreate => {
            let options = NewWorktree::default()
                .if_exists(IfExists::Reuse)
                .cancel_token(session.cancel_token()?);
            let branch = format!("worktree-{}", field("name")?);
            super::path::print_path(
                &session.within(field("cwd")?).open()?.create_worktree_with(&branch, &options)?,
                session,
            )
        }
        Event::WorktreeRemove => {
            let path = session.dir.join(field("worktree_path")?);
            if !path.exists() {
                return session.print(&json!({"path": path.to_string_lossy()}), String::new);
            }
            // Never by force: the session may have left work that someone wants.
            let removal = session
                .within(&path)
                .open()?
                .cleanup_worktree(path.canonicalize()?, Cleanup::default())?;
            session.print(&removal, || super::rm::text(&removal, "worktree"))
        }
        Event::SubagentStop => {
            let summary = field("last_assistant_message").ok();
            let id = field("agent_id")?;
            let cwd = field("cwd")?;
            // A subagent without a worktree of its own can be anywhere, even outside a repository.
            match Path::new(cwd).iter().any(|it| it.to_string_lossy().contains(id)) {
                true => super::subagent::stopped(id, summary, &session.within(cwd)),
                false => session.print(&json!({}), String::new),
            }
        }
    }
}

/// Adds the hooks to the project's settings, and leaves the rest as it is.
pub fn install(root: &Path) -> Result<PathBuf, Failure> {
    let path = root.join(".claude/settings.json");
    let wrong = |problem: String| {
        Failure::Usage(format!("{} was left as it is: {problem}", path.display()))
    };
    let text = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        text => text.map_err(|error| wrong(error.to_string()))?,
    };
    let text = Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty());
    let before: Value = serde_json::from_str(text.unwrap_or("{}"))
        .map_err(|error| wrong(format!("it is not JSON: {error}")))?;
    let mut settings = before.clone();
    for (event, word) in [
        ("WorktreeCreate", "worktree-create"),
        ("WorktreeRemove", "worktree-remove"),
        ("SubagentStop", "subagent-stop"),
    ] {
        let hooks = settings
            .as_object_mut()
            .and_then(|all| all.entry("hooks").or_insert(json!({})).as_object_mut());
        let entries =
            hooks.and_then(|hooks| hooks.entry(event).or_insert(json!([])).as_array_mut());
        let entries =
            entries.ok_or_else(|| wrong(format!("`hooks.{event}` cannot be a list there")))?;
        let command = format!("treegate hook {word}");
        if !entries.iter().any(|entry| entry.to_string().contains(&command)) {
            entries.push(json!({"hooks": [{"type": "command", "command": command}]}));
        }
    }
    if settings != before {
        std::fs::create_dir_all(root.join(".claude"))?;
        let target = path.canonicalize().unwrap_or(path.clone());
        let draft = target.with_extension(format!("treegate-{}", std::process::id()));
        std::fs::write(&draft, format!("{settings:#}\n"))?;
        target
            .metadata()
            .map_or(Ok(()), |old| std::fs::set_permissions(&draft, old.permissions()))?;
        std::fs::rename(draft, target)?;
    }
    Ok(path)
}
