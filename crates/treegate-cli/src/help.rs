//! What `--help` says: the commands by task, and an example of each.

use std::fmt::Write;

use anstyle::Style;
use clap::{Command, CommandFactory};

use crate::args::Cli;

/// Each example begins with its command's name. The first of a task is also shown in the overview.
const TASKS: &[(&str, &[&str])] = &[
    ("Set up", &["init", "doctor", "trust", "warm 4"]),
    (
        "Make a change",
        &[
            "do 'fix the flaky parser test'",
            "run --gate 'cargo test' -- cargo clippy --fix",
            "pipeline upgrade.toml --dry-run",
            "check --only test",
        ],
    ),
    (
        "Watch runs",
        &["output last --follow", "status --watch", "ui", "wait last --timeout 10m", "stop last"],
    ),
    (
        "Review and go on",
        &[
            "continue last 'also cover the empty input'",
            "show last",
            "diff last --stat",
            "exec last -- npm run dev",
            "shell last",
            "apply last -- src/parser.rs",
            "drop last",
            "commit last -m 'Fix the parser'",
            "pr last --follow --detach",
            "undo last",
            "log --outcome gate_failed --since 2h",
        ],
    ),
    (
        "Keep worktrees for branches",
        &[
            "new feature/login",
            "list",
            "path feature/login",
            "switch feature/login",
            "merge feature/login --squash",
            "rm feature/login",
            "prune --older-than 30d --dry-run",
        ],
    ),
    (
        "Connect other programs",
        &["completions zsh", "shell-init zsh", "mcp", "hook worktree-create"],
    ),
];

const HEADING: Style = Style::new().bold().underline();
const NAME: Style = Style::new().bold();

/// The program's whole command line.
pub fn command() -> Command {
    let mut root = Cli::command();
    let mut overview = String::new();
    for (task, examples) in TASKS {
        let _ = writeln!(overview, "{HEADING}{task}:{HEADING:#}");
        for example in *examples {
            let name = example.split(' ').next().unwrap_or_default();
            root = root.mut_subcommand(name, |command| {
                let about = command.get_about().cloned().unwrap_or_default();
                let _ = writeln!(overview, "  {NAME}{name:12}{NAME:#} {about}");
                let more =
                    command.get_after_help().map(|it| format!("\n\n{it}")).unwrap_or_default();
                command
                    .after_help(format!("{HEADING}Example:{HEADING:#}\n  treegate {example}{more}"))
            });
        }
        let _ = writeln!(overview, "  For example: treegate {}\n", examples[0]);
    }
    root.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{overview}{HEADING}Options:{HEADING:#}\n{{options}}\n\n\
         `treegate COMMAND --help` has a command's own options.\n"
    ))
}

#[test]
fn every_command_has_one_task_and_an_example_that_parses() {
    let parse = |example: &&str| {
        let words = shlex::split(&format!("treegate {example}")).unwrap();
        command().try_get_matches_from(words).unwrap().subcommand_name().unwrap().to_owned()
    };
    let mut shown: Vec<_> = TASKS.iter().flat_map(|it| it.1).map(parse).collect();
    let mut all: Vec<_> =
        Cli::command().get_subcommands().map(|it| it.get_name().to_owned()).collect();
    shown.sort();
    all.sort();
    assert_eq!(shown, all);
}
