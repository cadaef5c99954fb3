//! The references, the man page, the schemas and the licences of the syntax definitions are generated from the definitions.
//! `TREEGATE_BLESS=1 cargo test` writes them again.

use std::fmt::Write;

use clap::Command;
use serde_json::Value;

fn commands() -> (Command, Vec<Command>) {
    let mut root = crate::help::command().disable_help_subcommand(true).term_width(100);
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
    let mut page = Vec::new();
    let man = clap_mangen::Man::new(root);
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
fn the_schemas_are_current() {
    check("treegate.schema.json", &format!("{:#}\n", treegate::config_schema()));
    check("pipeline.schema.json", &format!("{:#}\n", treegate::pipeline_schema()));
    check("report.schema.json", &format!("{:#}\n", treegate::report_schema()));
}

#[test]
fn the_licences_of_the_syntax_definitions_are_current() {
    let mut text =
        "# Syntax definitions\n\nThe screen colours code with these, as bat collects them.\n\n"
            .to_owned();
    for licence in two_face::acknowledgement::listing().for_syntaxes() {
        licence.write_md(&mut text);
    }
    check("../licenses/syntaxes.md", &text.replace('\r', ""));
}

#[test]
fn the_settings_reference_is_current() {
    let mut text = "# Settings\n\nThis page is generated from the program's types. [Configuration](configuration.md) tells where the files go.\n".to_owned();
    for (title, schema) in [
        ("treegate.toml", treegate::config_schema()),
        ("A pipeline's file", treegate::pipeline_schema()),
    ] {
        write!(text, "\n## {title}\n").unwrap();
        describe_table(&mut text, "", &schema, &schema);
    }
    check("settings.md", &text);
}

/// Lists the keys of `table`, whose own key is `prefix`, and then the tables inside it.
fn describe_table(text: &mut String, prefix: &str, table: &Value, root: &Value) {
    let mut inner = Vec::new();
    *text += "\n| key | default | meaning |\n|---|---|---|\n";
    for (key, own) in table["properties"].as_object().unwrap() {
        let kind = resolved(own, root);
        let path = format!("{prefix}{key}");
        let tables = [
            (kind, format!("[{path}]")),
            (resolved(&kind["items"], root), format!("[[{path}]]")),
            (resolved(&kind["additionalProperties"], root), format!("[{path}.NAME]")),
        ];
        if let Some(table) = tables.into_iter().find(|it| it.0["properties"].is_object()) {
            inner.push(table);
            continue;
        }
        let is_required =
            table["required"].as_array().is_some_and(|it| it.contains(&key.as_str().into()));
        let default = match own["default"].to_string() {
            _ if is_required => "required".into(),
            it if ["null", "[]", "{}", "\"\""].contains(&&*it) => String::new(),
            it => format!("`{}`", it.replace(',', ", ")),
        };
        let meaning =
            own["description"].as_str().unwrap_or_else(|| panic!("`{path}` has no comment"));
        let choices = [kind, resolved(&kind["items"], root)].map(choices).concat();
        let choices = if choices.is_empty() {
            String::new()
        } else {
            format!(" Values: {}.", choices.join(", "))
        };
        writeln!(text, "| `{key}` | {default} | {}{choices} |", meaning.replace('\n', " "))
            .unwrap();
    }
    for (table, name) in inner {
        write!(text, "\n### `{name}`\n\n{}\n", table["description"].as_str().unwrap()).unwrap();
        describe_table(text, &format!("{}.", name.trim_matches(['[', ']'])), table, root);
    }
}

/// The type that a schema refers to, if it does.
fn resolved<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    let reference = schema["$ref"].as_str().or(schema["anyOf"][0]["$ref"].as_str());
    reference.and_then(|it| root.pointer(&it[1..])).unwrap_or(schema)
}

fn choices(schema: &Value) -> Vec<String> {
    let list = |key| schema[key].as_array().into_iter().flatten();
    let own = list("enum").chain(schema.get("const")).map(|it| format!("`{it}`"));
    own.chain(list("oneOf").flat_map(choices)).collect()
}
