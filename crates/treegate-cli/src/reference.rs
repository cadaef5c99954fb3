//! The command reference, the man page and the schema are generated from the definitions.
//! `TREEGATE_BLESS=1 cargo test` writes them again.

use std::fmt::Write;

use clap::{Command, CommandFactory};

use crate::args::Cli;

fn commands() -> (Command, Vec<Command>) {
    let mut root = Cli::command().disable_help_subcommand(true).term_width(100);
    root.build();
    let subcommands = root.get_subcommands().cloned().collect();
    (root, subcommands)
}

/// Without the options that every command has.
fn own_options(command: Command) -> Command {
    command.term_width(100).mut_args(|arg| {
        let common = arg.is_global_set() || arg.get_id() == "help";
        arg.hide(common)
    })
}

fn check(name: &str, text: &str) {
    let path = format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("TREEGATE_BLESS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "docs/{name} is out of date; run TREEGATE_BLESS=1 cargo test"
    );
}

#[test]
fn the_command_reference_is_current() {
    let (mut root, subcommands) = commands();
    let mut text = format!(
        "# Commands\n\nGenerated from the program's definitions.\n\n```text\n{}```\n",
        root.render_help()
    );
    for mut command in subcommands.into_iter().map(own_options) {
        let help = command.render_help().to_string();
        write!(text, "\n## {}\n\n```text\n{}\n```\n", command.get_name(), help.trim_end()).unwrap();
    }
    check(
        "commands.md",
        &text.lines().map(|line| format!("{}\n", line.trim_end())).collect::<String>(),
    );
}

#[test]
fn the_man_page_is_current() {
    let (root, subcommands) = commands();
    let (mut page, man) = (Vec::new(), clap_mangen::Man::new(root));
    man.render_title(&mut page).unwrap();
    man.render_name_section(&mut page).unwrap();
    man.render_synopsis_section(&mut page).unwrap();
    man.render_options_section(&mut page).unwrap();
    let mut page = String::from_utf8(page).unwrap() + ".SH COMMANDS\n";
    for mut command in subcommands.into_iter().map(own_options) {
        let help = command.render_help().to_string().replace('\\', "\\e").replace('-', "\\-");
        write!(page, ".SS {}\n.nf\n{}\n.fi\n", command.get_name(), help.trim_end()).unwrap();
    }
    check("treegate.1", &page);
}

#[test]
fn the_schema_is_current() {
    check("treegate.schema.json", &format!("{:#}\n", treegate::config_schema()));
}
