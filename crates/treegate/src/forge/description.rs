//! The description of a pull request, within the repository's template.
//!
//! What a user or an agent has written stands in code blocks. So it mentions nobody, closes no issue and loads no image.

use std::fmt::Write;

use crate::error::Result;
use crate::git::Repo;
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::report::{GateReport, GateStatus, NewTests};
use crate::truncate::truncate_output;

const FOLDERS: [&str; 5] = [".github", ".gitea", ".forgejo", "", "docs"];
/// GitHub takes 65,536 characters, and there are five parts that can be long.
const PART_LIMIT: usize = 12_000;
const MAX_NAMES: usize = 10;
/// The text goes into the template's first section whose heading has one of these words.
const SECTIONS: [&str; 6] = ["summary", "descri", "what", "change", "overview", "purpose"];

/// What there is to tell of a change.
pub(crate) struct Account {
    /// The prompts, or the command.
    pub task: String,
    pub summary: String,
    pub gates: Vec<GateReport>,
    /// What came of the guard, in a sentence.
    pub guard: &'static str,
    /// The reasons for which it was held, and the user has let it go on.
    pub released: Vec<String>,
    pub new_tests: NewTests,
}

/// The template is the one in the `base` branch, which the change cannot have edited.
pub(crate) fn describe(repo: &Repo, base: &TreeId, account: &Account) -> Result<String> {
    let own = account.text();
    let template = template(repo, base)?;
    let lines: Vec<_> = template.lines().collect();
    let is_heading =
        |line: &&str| line.starts_with('#') && line.trim_start_matches('#').starts_with(' ');
    let fits = |line: &&str| {
        is_heading(line) && SECTIONS.iter().any(|it| line.to_lowercase().contains(it))
    };
    let (before, after) = lines.split_at(lines.iter().position(fits).map_or(0, |it| it + 1));
    Ok(format!("{}\n\n{own}\n{}", before.join("\n"), after.join("\n")).trim().to_owned())
}

fn template(repo: &Repo, base: &TreeId) -> Result<String> {
    for folder in FOLDERS {
        let tree = if folder.is_empty() {
            Some(base.clone())
        } else {
            repo.folder(base, &RepoPath::new(folder))?
        };
        for (name, entry) in tree.map(|it| repo.children(&it)).transpose()?.into_iter().flatten() {
            if [".md", ".txt"].iter().any(|end| {
                name.eq_ignore_ascii_case(format!("pull_request_template{end}").as_bytes())
            }) {
                let text = repo.string_of(Some(&entry))?;
                return Ok(truncate_output(text.trim_start_matches('\u{feff}'), PART_LIMIT));
            }
        }
    }
    Ok(String::new())
}

impl Account {
    fn text(&self) -> String {
        let mut text = String::new();
        for (heading, words) in [("Task", &self.task), ("Summary", &self.summary)] {
            if !words.trim().is_empty() {
                let _ = writeln!(text, "**{heading}**\n\n{}", block(words));
            }
        }
        let _ = match &self.gates[..] {
            [] => writeln!(text, "**Gates**\n\nNo gate is on record for this change.\n"),
            gates => writeln!(
                text,
                "**Gates**\n\n{}",
                block(&gates.iter().map(gate).collect::<String>())
            ),
        };
        let _ = writeln!(text, "**Guard**\n\n{}", self.guard);
        let gone: Vec<_> =
            self.gates.iter().flat_map(|it| &it.tests).flat_map(|it| it.gone.clone()).collect();
        let mut findings = String::new();
        for (heading, names) in [
            ("Held, and then released by the author", &self.released),
            ("New tests that fail without the change", &self.new_tests.fail_without_change),
            ("New tests that pass without it too", &self.new_tests.pass_without_change),
            ("Tests that are gone or renamed", &gone),
        ] {
            if !names.is_empty() {
                let _ = writeln!(findings, "{heading} ({}):", names.len());
                findings.extend(names.iter().take(MAX_NAMES).map(|it| format!("  {it}\n")));
            }
        }
        if findings.is_empty() { text } else { format!("{text}\n{}", block(&findings)) }
    }
}

fn gate(report: &GateReport) -> String {
    let status =
        if report.status == GateStatus::Cached { GateStatus::Passed } else { report.status };
    let counts = report
        .tests
        .as_ref()
        .map(|it| format!(" ({} passed, {} failed, {} skipped)", it.passed, it.failed, it.skipped));
    format!("{}: {status}{}\n", report.name, counts.unwrap_or_default())
}

/// Its fence is longer than any in the `text`.
fn block(text: &str) -> String {
    let text = truncate_output(text.trim(), PART_LIMIT).replace('\0', "");
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n")
}
