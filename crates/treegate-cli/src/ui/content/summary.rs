//! What became of a run, what it was asked, and what its agent answered.

use std::path::Path;

use treegate::{Outcome, Report, find_failure, truncate_output};

use crate::render::{self, BOLD, DIM, WARN, clean, line, outcome_word, short};
use crate::ui::overview::{Entry, Overview};

/// So many lines of a failed gate's output leave room for the rest.
const GATE_LINES: usize = 8;

/// As text for a terminal. A prompt or an answer is cut to `limit` bytes.
pub fn summary(entry: &Entry, overview: &Overview, root: &Path, limit: usize) -> String {
    let report = &entry.report;
    let section = |title: &str, text: Option<&String>| {
        let text = text.map(|it| render::quoted(&clean(&truncate_output(it.trim(), limit))));
        text.map(|text| format!("\n{BOLD}{title}{BOLD:#}\n{text}")).unwrap_or_default()
    };
    let overlaps = overview.overlaps.iter().filter(|it| it.runs.contains(&report.run));
    let attempts = report.steps.iter().filter(|_| report.pick.is_some());
    let prompt = report.prompt.as_ref().or(attempts.clone().find_map(|it| it.prompt.as_ref()));
    // No key does what a rejected run may need.
    let next = (report.outcome == Outcome::Rejected).then(|| render::next_steps(report));
    let elsewhere = entry.other_checkout(root).map(|path| {
        let keys = if entry.home(root) == root {
            "That is gone, so keys act on this one"
        } else {
            "Keys act there"
        };
        format!(
            "{WARN}note:{WARN:#} it was started in another worktree, {}. {keys}.\n",
            render::path_name(path)
        )
    });
    let later = overview.children(entry.id()).iter().map(|it| {
        let verb = if it.worked_in() == it.id() { "continued" } else { "applied" };
        format!("{BOLD}{verb}{BOLD:#} as run {}: {}\n", it.id(), line(&it.state()))
    });
    [
        elsewhere.unwrap_or_default(),
        later.collect(),
        short_verdict(report),
        overlaps.take(10).map(render::overlap).collect(),
        attempts.map(attempt).collect(),
        render::changes(report, 8),
        next.unwrap_or_default(),
        section("Prompt", prompt),
        section("Answer", report.agent.as_ref().and_then(|it| it.summary.as_ref())),
        render::account(report, 0),
        report.warnings.iter().map(|it| render::warning(it) + "\n").collect(),
        "\n".into(),
        render::facts(report, false),
    ]
    .concat()
}

/// The verdict, with only the lines of each gate at which it failed, or else its last ones.
fn short_verdict(report: &Report) -> String {
    let mut report = report.clone();
    for gate in &mut report.gates {
        let lines: Vec<_> = gate.output.lines().collect();
        if let Some(last) = lines.len().checked_sub(GATE_LINES + 1) {
            let first =
                find_failure(gate.output.as_bytes()).map_or(last + 1, |it| it.min(last + 1));
            gate.output =
                lines[first..][..GATE_LINES].join("\n") + "\n[the Gates tab has the rest]";
        }
        gate.log = None;
    }
    render::verdict(&report, false)
}

fn attempt(report: &Report) -> String {
    let agent = report.agent.as_ref();
    let answer = agent.and_then(|it| it.summary.as_deref()?.lines().next()).unwrap_or_default();
    format!(
        "  {} {:13} {} {DIM}{}{DIM:#}\n",
        report.run,
        outcome_word(report.outcome, false, false),
        agent.map(|it| line(&it.name)).unwrap_or_default(),
        short(answer, 100)
    )
}
