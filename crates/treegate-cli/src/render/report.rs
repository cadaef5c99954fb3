//! A finished run: what came of it, why, and what to type next.

use std::fmt::Write;

use treegate::{Event, EventKind, GateStatus, Land, Outcome, Report};

use super::outcome::{is_private, outcome_word};
use super::stages::{describe, gate_line, plain};
use super::{DIM, WARN, ago, clean, count, line, time};

/// After a run.
pub fn summary(report: &Report) -> String {
    [verdict(report, false), changes(report, 12), next_steps(report)].concat()
}

/// After an optional step of a pipeline.
pub fn optional_summary(report: &Report) -> String {
    [verdict(report, true), changes(report, 12), next_steps(report)].concat()
}

/// For `show`: why it failed comes first.
pub fn details(report: &Report, events: &[Event]) -> String {
    let mut text = [verdict(report, false), changes(report, usize::MAX)].concat();
    let facts = [
        (
            "started",
            Some(format!(
                "{} ({} ago)",
                humantime::format_rfc3339_seconds(report.started),
                ago(report.started)
            )),
        ),
        ("from HEAD", Some(report.original_head.to_string())),
        ("work", report.git_ref.clone()),
        ("sandbox", report.sandbox.clone()),
        ("attempts", (report.attempts > 1).then(|| report.attempts.to_string())),
    ];
    text.push('\n');
    for (name, value) in facts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        let _ = writeln!(text, "{DIM}{name:10}{DIM:#} {value}");
    }
    text.push('\n');
    for event in events {
        text.extend(describe(&event.kind).map(|line| line + "\n"));
        if let EventKind::GateFinished { gate, .. } = &event.kind {
            text.extend(gate.log.iter().map(|log| format!("{:20}{DIM}{}{DIM:#}\n", "", line(log))));
        }
    }
    // A gate that was left out of the run has no event.
    let has_event = |name: &String| {
        events.iter().any(
            |it| matches!(&it.kind, EventKind::GateFinished { gate, .. } if gate.name == *name),
        )
    };
    text.extend(
        report.gates.iter().filter(|it| !has_event(&it.name)).map(|it| gate_line(it) + "\n"),
    );
    text + &next_steps(report)
}

fn verdict(report: &Report, optional: bool) -> String {
    let files = count(report.changes.len(), "file");
    let mut word = outcome_word(report.outcome, is_private(report), optional);
    let commit =
        report.commit.as_ref().map(|commit| format!("{:.10}", commit.as_str())).unwrap_or_default();
    let checked = report.gates.iter().any(|gate| gate.status != GateStatus::Skipped);
    let what = match (report.outcome, report.land, &report.error) {
        (_, _, Some(error)) => {
            clean(error.message.trim_start_matches("interrupted").trim_start_matches(": "))
        }
        (Outcome::Landed, Land::Files, _) => format!("{files} in the checkout"),
        (Outcome::Landed, ..) if is_private(report) => {
            format!("{files}, to land with the whole of an atomic pipeline")
        }
        (Outcome::Landed, ..) => {
            let branch = report.branch.as_ref().map(|branch| format!(" on {}", line(branch)));
            format!("{files} as commit {commit}{}", branch.unwrap_or_default())
        }
        (Outcome::Held, ..) => format!("{files}, not landed"),
        (Outcome::Unchanged, ..) if report.git_ref.is_none() && checked => {
            word.text = "passed".into();
            "every gate".into()
        }
        (Outcome::Unchanged, ..) if report.git_ref.is_none() => "no gate ran".into(),
        (Outcome::Unchanged, ..) if report.changes.is_empty() => "there is nothing to land".into(),
        (Outcome::Unchanged, ..) => "the change is there already".into(),
        _ => String::new(),
    };
    let about =
        format!("{DIM}({}, run {}, {}){DIM:#}", report.step, report.run, time(report.duration_ms));
    // A failed worker's output follows the first line, and so does the advice about a failed gate.
    let (what, rest) = what.split_once('\n').unwrap_or((&what, ""));
    let mut text =
        format!("{word}{}{}{what} {about}\n", word.note(), if what.is_empty() { "" } else { ": " });
    if report.outcome == Outcome::GateFailed {
        text += &gate_notes(report);
        text.extend(rest.lines().map(|line| format!("{line}\n")));
    } else {
        text += &(quoted(rest) + &gate_notes(report));
    }
    for fixer in report.fixers.iter().filter(|fixer| !fixer.changes.is_empty()) {
        let paths = fixer.changes.iter().take(10).map(|it| line(&it.path.to_string_lossy()));
        let more = if fixer.changes.len() > 10 { ", …" } else { "" };
        let paths = paths.collect::<Vec<_>>().join(", ");
        let _ = writeln!(text, "  {DIM}fixer `{}` changed {paths}{more}{DIM:#}", line(&fixer.name));
    }
    if !checked && matches!(report.outcome, Outcome::Landed | Outcome::Held) {
        let why = match report.gates.is_empty() {
            _ if report.no_gates => "gates were switched off",
            true => "there are no gates; add `--gate COMMAND`, or run `treegate init`",
            false => "every gate was skipped",
        };
        let _ = writeln!(text, "{WARN}note:{WARN:#} nothing checked this change: {why}");
    }
    if !report.ungated_paths.is_empty() {
        let paths: Vec<_> = report.ungated_paths.iter().take(10).map(|path| line(path)).collect();
        let _ = writeln!(
            text,
            "{WARN}note:{WARN:#} the gates did not see your latest edits to {}",
            paths.join(", ")
        );
    }
    text
}

/// What there is to say of the gates that failed, were flaky or left files.
fn gate_notes(report: &Report) -> String {
    let mut text = String::new();
    let failed: Vec<_> = report.gates.iter().filter(|gate| gate.failed()).collect();
    for gate in &report.gates {
        let (name, reason) = (line(&gate.name), clean(gate.reason.as_deref().unwrap_or_default()));
        let is_flaky = gate.status == GateStatus::Flaky;
        if is_flaky || gate.failed() && gate.severity == treegate::Severity::Warning {
            let _ = writeln!(text, "{WARN}warning:{WARN:#} gate `{name}` {reason}");
        } else if gate.failed() && failed.len() > 1 {
            let _ = writeln!(text, "  gate `{name}`:");
        }
        if gate.failed() {
            text += &quoted(&plain(gate.output.trim_end()));
        }
        let has_more = is_flaky || gate.failed() && gate.output.contains("bytes omitted");
        let logs = gate.log.iter().filter(|_| has_more).map(|log| ("all output", log));
        for (what, file) in logs.chain(gate.artifacts.iter().take(10).map(|it| ("artifact", it))) {
            let _ = writeln!(text, "  {DIM}{what}: {}{DIM:#}", line(file));
        }
        let hints = gate.hint.iter().flat_map(|hint| hint.lines());
        text.extend(hints.map(|hint| format!("{WARN}hint:{WARN:#} {}\n", clean(hint))));
        if gate.fails_without_change == Some(false) {
            let _ = writeln!(text, "  {DIM}it passes without this change{DIM:#}");
        }
    }
    text
}

/// A command's output, set off from treegate's own words.
fn quoted(output: &str) -> String {
    output.lines().map(|line| format!("  {DIM}│{DIM:#} {line}\n")).collect()
}

fn changes(report: &Report, limit: usize) -> String {
    let mut text = String::new();
    for change in report.changes.iter().take(limit) {
        let from =
            change.old_path.as_ref().map(|path| format!("{} -> ", line(&path.to_string_lossy())));
        let _ = writeln!(
            text,
            "  {} {}{}",
            change.status,
            from.unwrap_or_default(),
            line(&change.path.to_string_lossy())
        );
    }
    if report.changes.len() > limit {
        let _ = writeln!(text, "  {DIM}and {} more{DIM:#}", report.changes.len() - limit);
    }
    text
}

fn next_steps(report: &Report) -> String {
    let Some(git_ref) = report.git_ref.as_ref().filter(|_| !report.changes.is_empty()) else {
        return String::new();
    };
    let command = |what: &str, command: String| format!("  {DIM}{what:16}{DIM:#} {command}\n");
    let treegate = |verb: &str| format!("treegate {verb} {}", report.run);
    let (see, by_hand) = (
        command("see it", treegate("diff")),
        command("take a file", format!("git restore --source={git_ref} -- PATH")),
    );
    let kept = format!("Nothing landed. The work is kept in {git_ref}.\n{see}");
    match report.outcome {
        Outcome::Landed if is_private(report) => see,
        Outcome::Landed => format!("{DIM}To take it back: {}{DIM:#}\n", treegate("undo")),
        Outcome::Held => see + &command("land it", treegate("apply")),
        Outcome::Unchanged | Outcome::Running => String::new(),
        Outcome::Rejected => kept + &by_hand,
        Outcome::Conflict => kept + &command("try again", treegate("apply")) + &by_hand,
        // The error's message has said what to mend, and what to type then.
        Outcome::GateFailed
            if report.error.as_ref().is_some_and(|it| it.message.ends_with(&treegate("apply"))) =>
        {
            kept
        }
        Outcome::GateFailed => {
            kept + &command("gate it again", treegate("apply"))
                + &command("land it anyway", treegate("apply") + " --no-gates")
        }
        _ => kept + &command("gate and land it", treegate("apply")),
    }
}
