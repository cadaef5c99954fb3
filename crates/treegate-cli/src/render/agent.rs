//! What an agent has said and spent, and how the attempts of `--best-of` compare.

use treegate::{AgentReport, GateStatus, Outcome, Report, Workspace};

use super::report::quoted;
use super::{DIM, clean, duration, line, outcome_word, table};

/// Its summary, of at most so many lines, and then its name and what it used.
pub fn account(report: &Report, max_lines: usize) -> String {
    let Some(agent) = &report.agent else { return String::new() };
    let summary = clean(agent.summary.as_deref().unwrap_or_default());
    let more = (max_lines > 0 && summary.lines().count() > max_lines).then_some("…");
    let lines: Vec<_> = summary.lines().take(max_lines).chain(more).collect();
    let tokens = agent.tokens.map(|it| format!("{} tokens", thousands(it)));
    let facts: Vec<_> =
        [Some(line(&agent.name)), tokens, cost(agent)].into_iter().flatten().collect();
    format!("{}  {DIM}agent {}{DIM:#}\n", quoted(&lines.join("\n")), facts.join(", "))
}

pub fn cost(agent: &AgentReport) -> Option<String> {
    agent.cost.map(dollars)
}

pub fn dollars(cost: f64) -> String {
    if cost > 0.0 && cost < 0.01 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}

fn thousands(count: u64) -> String {
    if count < 10_000 { count.to_string() } else { format!("{}k", count / 1000) }
}

/// The comparison, if `whole` stands for the attempts of `--best-of`.
pub fn attempts(workspace: &Workspace, whole: &Report) -> String {
    whole.pick.map(|_| comparison(workspace, &whole.steps)).unwrap_or_default()
}

/// A row for each attempt, and what to do with those that await a decision.
pub fn comparison(workspace: &Workspace, attempts: &[Report]) -> String {
    let row = |report: &Report| {
        let files = workspace.change(report.run.as_str(), None::<&str>).and_then(|it| it.files());
        let files = files.unwrap_or_default();
        let added: u64 = files.iter().filter_map(|it| it.added).sum();
        let removed: u64 = files.iter().filter_map(|it| it.removed).sum();
        let agent = report.agent.as_ref();
        [
            report.run.to_string(),
            agent.map(|it| line(&it.name)).unwrap_or_default(),
            outcome_word(report.outcome, false, false).to_string(),
            gates(report),
            files.len().to_string(),
            format!("+{added} -{removed}"),
            duration(report),
            agent.and_then(|it| it.tokens).map_or("-".into(), thousands),
            agent.and_then(cost).unwrap_or("-".into()),
        ]
    };
    let heading = ["RUN", "AGENT", "OUTCOME", "GATES", "FILES", "LINES", "TIME", "TOKENS", "COST"];
    let mut text = table(heading, attempts.iter().map(row));
    let is_kept = |it: &&Report| {
        !matches!(it.outcome, Outcome::Landed | Outcome::Unchanged | Outcome::Running)
    };
    let kept: Vec<_> = attempts.iter().filter(is_kept).map(|it| it.run.as_str()).collect();
    if !kept.is_empty() && attempts.iter().any(|it| it.outcome == Outcome::Landed) {
        text += &format!(
            "{DIM}The others are kept. To take them out of the inbox: treegate drop {}{DIM:#}\n",
            kept.join(" ")
        );
    }
    text
}

fn gates(report: &Report) -> String {
    let ran = report.gates.iter().filter(|it| it.status != GateStatus::Skipped);
    match ran.clone().filter(|it| !it.failed()).count() {
        _ if ran.count() == 0 => "-".into(),
        passed => format!("{passed}/{}", report.gates.len()),
    }
}
