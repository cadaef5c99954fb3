//! `treegate diff`

use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use serde_json::json;
use treegate::FileStat;

use super::show::RunArg;
use crate::failure::Done;
use crate::render::{BOLD, change_name, count, exact, long_text};
use crate::session::Session;

const ADDED: Style = AnsiColor::Green.on_default();
const REMOVED: Style = AnsiColor::Red.on_default();

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: RunArg,
    /// List the files with how many lines each gains and loses
    #[arg(long)]
    stat: bool,
    /// Only these files and folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let run = workspace.show_for(&args.of.run, treegate::Purpose::Work)?.run;
    let change = workspace.change(&args.of.run, &args.paths)?;
    let files = if session.json || args.stat { change.files()? } else { Vec::new() };
    let fields = json!({"run": run, "changes": files});
    if args.stat {
        return session.print(&fields, || stat(&files));
    }
    let mut style = None;
    let coloured = |piece: &str| {
        let line_style = *style.get_or_insert_with(|| style_of(piece));
        style.take_if(|_| piece.ends_with('\n'));
        let (text, end) = piece.strip_suffix('\n').map_or((piece, ""), |text| (text, "\n"));
        format!("{line_style}{}{line_style:#}{end}", exact(text.trim_end_matches('\r')))
    };
    long_text(session.json.then_some((fields, "patch")), coloured, |to| change.write_patch(to))
}

fn stat(files: &[FileStat]) -> String {
    let names: Vec<_> = files.iter().map(|it| change_name(&it.change)).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).min(70);
    let lines = |added, removed| format!("{ADDED}+{added}{ADDED:#} {REMOVED}-{removed}{REMOVED:#}");
    let row = |(file, name): (&FileStat, String)| {
        let size = file.added.zip(file.removed).map_or("binary".into(), |it| lines(it.0, it.1));
        format!("  {} {name:width$} | {size}\n", file.change.status)
    };
    let rows: String = files.iter().zip(names).map(row).collect();
    let sum = |of: fn(&FileStat) -> Option<u64>| files.iter().filter_map(of).sum();
    let total = lines(sum(|it| it.added), sum(|it| it.removed));
    format!("{rows}{} changed, {total}\n", count(files.len(), "file"))
}

fn style_of(line: &str) -> Style {
    match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'd', ..] => BOLD,
        [b'+', ..] => ADDED,
        [b'-', ..] => REMOVED,
        [b'@', ..] => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}
